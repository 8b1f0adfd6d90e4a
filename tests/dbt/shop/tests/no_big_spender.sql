select * from {{ ref('people') }} where n_orders > 5
