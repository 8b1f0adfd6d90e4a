select id, person, status, amount from {{ ref('raw_sales') }}
