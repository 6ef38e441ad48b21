model: minilm
classifier: triage
data_dir: data
feedback:
  store_states: true
  audit_rate: 1 # every accepted answer, since this example has so few
