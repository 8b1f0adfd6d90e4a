models:
  - name: stg_sales
    columns:
      - name: status
        data_tests:
          - accepted_values:
              name: known_status
              arguments: {values: [paid, open]}
  - name: orders
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: amount
        data_tests: [positive]
      - name: person
        data_tests:
          - relationships:
              name: known_person
              arguments: {to: ref('people'), field: id}
