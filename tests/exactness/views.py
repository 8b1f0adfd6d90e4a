"""Other clients' views over orders(id, customer, amount, day) and customers(id, tier)."""

IN_PARTS = {
    "r_filter": "SELECT id FROM (FROM main.orders) q01 WHERE (NOT((amount IN (1.0, 2.0, 3.0))))",
    "bare_name": "SELECT * FROM orders WHERE amount < 0 OR amount IS NULL",
    "cte": "WITH orders AS (SELECT amount AS a FROM orders WHERE day > 0) FROM orders WHERE a > 7",
    "two_rules": "SELECT id FROM orders WHERE amount > 8 "
    "UNION ALL SELECT id FROM orders WHERE id > 40",
    "unused_cte": "WITH a AS (FROM orders), b AS (FROM customers) "
    "SELECT id FROM a GROUP BY id HAVING count(*) > 2",
    "two_windows": "FROM (SELECT *, count(*) OVER (PARTITION BY day, amount) AS n, "
    "count(*) OVER (PARTITION BY day) AS n_day FROM orders) WHERE n > 1",
    "distinct_days": "SELECT DISTINCT day FROM orders WHERE amount > 5",
    "by_alias": "SELECT id // 2 AS half, sum(amount / 2) AS id FROM orders WHERE id > 3 "
    "GROUP BY half HAVING count(*) > 1",
    "shadowed": "SELECT id // 4 AS id FROM orders GROUP BY id HAVING count(*) > 1",
    "duplicates": "FROM orders WHERE amount > 1 AND id IN "
    "(SELECT id FROM orders WHERE day > 0 GROUP BY id HAVING count(*) > 1)",
    "nested": "FROM main.big_orders WHERE day = 1",
    "dbt_unique": "SELECT id AS unique_field, count(*) AS n_records FROM main.orders "
    "WHERE id IS NOT NULL GROUP BY id HAVING count(*) > 1",
    "null_groups": "SELECT customer, day FROM orders GROUP BY 1, 2 HAVING count(*) >= 2",
    "by_all": "SELECT id % 7 AS bucket, max(amount) FROM orders "
    "GROUP BY ALL HAVING max(amount) > 8",
    "r_count": "SELECT * FROM (SELECT id, COUNT(*) AS n FROM main.orders GROUP BY id) q01 "
    "WHERE (n > 1.0)",
    "r_window": "SELECT id FROM (SELECT orders.*, COUNT(*) OVER (PARTITION BY id) AS n "
    "FROM main.orders) q01 WHERE n > 1",
    "numbered": "FROM orders QUALIFY row_number() OVER (PARTITION BY id, day ORDER BY amount) > 1",
    "small_days": "SELECT day FROM orders WHERE amount > 1 GROUP BY day HAVING sum(amount) < 12",
    "dbt_relationship": "WITH child AS (SELECT customer AS from_field FROM main.orders "
    "WHERE customer IS NOT NULL), parent AS (SELECT id AS to_field FROM main.customers) "
    "SELECT from_field FROM child "
    "LEFT JOIN parent ON child.from_field = parent.to_field WHERE parent.to_field IS NULL",
    "anti_join": "FROM orders o ANTI JOIN customers c ON c.id = o.customer",
    "anti_using": "FROM (SELECT customer AS id FROM orders) ANTI JOIN customers USING (id)",
    "unqualified": "FROM orders WHERE NOT EXISTS (FROM customers WHERE id = customer AND tier > 0)",
    "over_limit": "SELECT o.id FROM orders o JOIN customers c ON o.customer = c.id "
    "WHERE amount > tier * 4",
    "self_reference": "FROM orders o WHERE NOT EXISTS (FROM orders p WHERE p.id = o.customer)",
    "idle_customers": "FROM customers c WHERE NOT EXISTS (FROM orders o WHERE o.customer = c.id)",
    "total": "SELECT count(*) FROM orders HAVING count(*) > 9",
    "two_totals": "SELECT 1 FROM (SELECT sum(amount) AS s, bool_and(id < 30) AS low FROM "
    "main.big_orders) WHERE low OR s > 9 * (SELECT max(tier) + count(id) FROM customers)",
    "not_in": "FROM orders WHERE customer NOT IN (SELECT id FROM customers)",
}

IN_FULL = {
    "above_mean": "FROM orders WHERE amount > (SELECT avg(amount) FROM orders)",
    "distinct_rows": "SELECT DISTINCT * FROM orders WHERE amount > 5",
    "first_three": "FROM orders WHERE amount > 2 LIMIT 3",
    "mean": "SELECT avg(amount) AS a FROM orders HAVING a = 5",
    "distinct_total": "SELECT count(DISTINCT day) FROM orders HAVING count(DISTINCT day) > 1",
    "steps": "FROM orders QUALIFY id - lag(id) OVER (ORDER BY id) > 3",
    "rollup": "SELECT day FROM orders GROUP BY ROLLUP (day) HAVING count(*) > 3",
    "constant_branch": "SELECT id FROM orders WHERE amount > 8 UNION ALL SELECT 1",
    "clock": "FROM orders WHERE DATE '2000-01-01' + amount::INTEGER > current_date",
    "by_rowid": "FROM orders WHERE rowid < 0",
    "macro": "FROM orders WHERE too_big(amount)",
    "float_sum": "SELECT day FROM orders GROUP BY day HAVING sum(amount / 2) > 9",
    "constant_key": "SELECT true AS few, count(*) FROM orders GROUP BY ALL HAVING count(*) < 9",
    "outer_aggregate": "SELECT (SELECT max(o.amount)) FROM orders o",
}
