models:
  - name: best_rows
    config:
      contract: {enforced: true}
    columns:
      - {name: id, data_type: bigint, data_tests: [unique, not_null]}
      - {name: vendor, data_type: integer}
      - {name: months, data_type: integer}
      - {name: support_calls, data_type: integer}
      - {name: churned, data_type: boolean, constraints: [{type: not_null}]}
  - name: bought
    columns:
      - {name: id, data_tests: [unique]}
  - name: predictions
    config:
      contract: {enforced: true}
    columns:
      - {name: id, data_type: bigint}
      - {name: will_churn, data_type: boolean}
      - {name: risk, data_type: double}
