{{ config(materialized='table') }}
select p.id, p.name, count(o.id) as n_orders
from {{ ref('raw_people') }} as p
left join {{ ref('orders') }} as o on o.person = p.id
group by all
