models:
- name: Little
  source:
    folder: model
  inputs:
  - text
  tasks:
  - decide
  - extract
  prompt: {}
  temperature: 1.5
