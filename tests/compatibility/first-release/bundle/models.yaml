models:
- name: tiny
  source:
    folder: model
  tasks:
  - decide
  - extract
  prompt:
    layout: auto
