models:
- name: little
  source:
    folder: model
  tasks:
  - decide
  - extract
  prompt: {}
