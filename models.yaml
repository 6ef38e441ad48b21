# The built-in catalog. docs/reference/models.md explains each key, and says what has been run.
defaults:
  gpu: Qwen3-4B-Instruct
  cpu: DeBERTa-v3-base-zeroshot
  encoder: all-MiniLM-L6-v2
  second_encoder: e5-small-v2
  multilingual_encoder: paraphrase-multilingual-MiniLM-L12-v2
  image_encoder: dinov2-small

models:
  - name: Qwen3-4B-Instruct
    aliases: [qwen3-4b]
    source:
      hub: Qwen/Qwen3-4B-Instruct-2507
      revision: cdbee75f17c01a7cc42f958dc650907174af0554
    description: A fast text model for one GPU.
    licence: Apache-2.0
    weights_gb: 8.0
    release_date: 2025-08-06
    inputs: [text]
    limits: {context_tokens: 32768}
    pricing: {credits_per_block: 1, bytes_per_block: 65536}

  - name: Qwen3-4B-Instruct-FP8
    aliases: [qwen3-4b-fp8]
    source:
      hub: Qwen/Qwen3-4B-Instruct-2507
      revision: cdbee75f17c01a7cc42f958dc650907174af0554
    description: The same weights, quantised by vLLM as they load. Some answers change.
    licence: Apache-2.0
    weights_gb: 8.0
    release_date: 2025-08-06
    inputs: [text]
    limits: {context_tokens: 32768}
    engine_args: {quantization: fp8_per_channel}

  - name: Qwen3-VL-4B-Instruct
    aliases: [qwen3-vl-4b]
    source:
      hub: Qwen/Qwen3-VL-4B-Instruct
      revision: ebb281ec70b05090aa6165b016eac8ec08e71b17
    description: A model for text and images on one GPU.
    licence: Apache-2.0
    weights_gb: 8.9
    release_date: 2025-10-15
    inputs: [text, image]
    limits: {context_tokens: 32768}
    # In pixels: at most 1,024 tokens an image.
    image_options: {size: {shortest_edge: 65536, longest_edge: 1048576}}

  - name: Qwen3-30B-A3B-Instruct
    aliases: [qwen3-30b]
    source:
      hub: Qwen/Qwen3-30B-A3B-Instruct-2507
      revision: 0d7cf23991f47feeb3a57ecb4c9cee8ea4a17bfe
    description: A larger text model, for a GPU with 80 GB.
    licence: Apache-2.0
    weights_gb: 61.1
    release_date: 2025-07-29
    inputs: [text]
    limits: {context_tokens: 32768}

  - name: SmolLM3-3B
    aliases: [smollm3]
    source:
      hub: HuggingFaceTB/SmolLM3-3B
      revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
    description: A text model for a smaller GPU, or for a CPU with 16 GB of memory.
    licence: Apache-2.0
    weights_gb: 6.2
    release_date: 2025-07-08
    inputs: [text]
    limits: {context_tokens: 32768}
    orders: 2  # with one, reversing the options often changes its answer
    temperature: {noul: 2, choice: 1.5, score: 4}
    shortlist: {above: 26, size: 8, temperature: 1.5}

  - name: DeBERTa-v3-base-zeroshot
    aliases: [deberta-zeroshot]
    source:
      hub: MoritzLaurer/deberta-v3-base-zeroshot-v2.0
      revision: 8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8
    description: An English NLI model for a CPU. SmolVLM-500M takes its images and extractions.
    licence: MIT
    weights_gb: 0.37
    release_date: 2024-03-28
    inputs: [text]
    tasks: [decide, rerank]
    encoder: {}
    delegate: SmolVLM-500M-Instruct
    temperature: 2.5
    # Every choice, since the encoder's similarities make even one among a few more accurate.
    shortlist: {above: 1, size: 8, temperature: 3}
    shortlist_weight: 2

  - name: SmolVLM-500M-Instruct
    aliases: [smolvlm-500m]
    source:
      hub: HuggingFaceTB/SmolVLM-500M-Instruct
      revision: 753c1752602b5e739af7a7fa6947a635051897a3
    description: A small model for trying things out on a CPU, with text and images.
    licence: Apache-2.0
    weights_gb: 1.0
    release_date: 2025-01-23
    inputs: [text, image]
    prompt: {state: "Text: \"{state}\"\n\n", option: "{label}: {text}"}
    temperature: 1.5
    orders: 2
    shortlist: {above: 10, size: 5}
    # One tile of 512 pixels instead of up to 17.
    image_options: {do_image_splitting: false}

  - name: SmolVLM-256M-Instruct
    aliases: [smolvlm-256m]
    source:
      hub: HuggingFaceTB/SmolVLM-256M-Instruct
      revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
    description: A tiny vision model, for tests.
    licence: Apache-2.0
    weights_gb: 0.5
    release_date: 2025-01-23
    inputs: [text, image]
    image_options: {do_image_splitting: false}
    shortlist_weight: 0  # it chooses at chance, so it could only harm the encoder's choice

  - name: SmolLM2-135M-Instruct
    aliases: [smollm2-135m]
    source:
      hub: HuggingFaceTB/SmolLM2-135M-Instruct
      revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    description: A tiny text model, for tests. Its answers are near chance.
    licence: Apache-2.0
    weights_gb: 0.3
    release_date: 2024-10-31
    inputs: [text]
    shortlist_weight: 0  # it chooses at chance, so it could only harm the encoder's choice

  # The four below were trained for decisions. The layouts are their authors', and the sentences
  # under `wording` are ours; `backend.wording` replaces them with those of the model's card.
  - name: KnowLine-4B
    aliases: [KnowLine-4B-Gen5.5]
    source:
      hub: PelaAI/KnowLine-4B-Gen5.5
      revision: 779944d2cc8ffa19cef386aee83c83bcb967ade2
    description: Qwen3.5-4B trained for decisions. Not yet run with its real weights.
    licence: Apache-2.0
    weights_gb: 9.3
    inputs: [text, image]
    limits: {context_tokens: 32768}
    image_options: &qwen_images {size: {shortest_edge: 65536, longest_edge: 1048576}}
    prompt:
      template: &knowline
        wording:
          lead: Use the text above to decide the question below. Give the label of the best option.
        messages:
          - role: user
            content: "{{ images }}{{ state | outline }}"
          - role: user
            content: |-
              {{ wording.lead }}

              Question: {{ (question.instructions or '') | outline }}
              Options:
              {%- for option in options %}
              {{ option.label }}. {{ {'true': 'Yes', 'false': 'No'}[option.key] if question.type == 'noul' else option.key }}
              {%- if option.description %}: {{ option.description | outline }}{% endif %}
              {%- endfor %}
        reply: "Answer:"
        label_tokens: after_space
        noul: [true, false]

  - name: KnowLine-31B
    aliases: [KnowLine-31B-Gen1.5]
    source:
      hub: PelaAI/KnowLine-31B-Gen1.5
      revision: 8e56aa1b236a6dd1064dcfd22ba1e5e360e4c140
    description: Gemma 4 31B trained for decisions. Not yet run with its real weights.
    licence: Apache-2.0
    weights_gb: 62.5
    inputs: [text, image]
    limits: {context_tokens: 32768}
    prompt:
      template:
        <<: *knowline
        temperature: {score: 0.6944}

  - name: OneJev-4B
    aliases: [OneJev1.6-4B]
    source:
      hub: OmniJev/OneJev1.6-4B
      revision: bb248003b6eb771a995cb3672ad47db090a9cd48
    description: Qwen3.5-4B trained for decisions. Not yet run with its real weights.
    licence: Apache-2.0
    weights_gb: 9.1
    inputs: [text, image]
    limits: {context_tokens: 32768}
    image_options: *qwen_images
    prompt: &onejev
      template:
        wording:
          lead: You get a state and a question about it. Write the label of the best option and nothing else.
          score_heading: "Scale:"
          # {labels} stands for the list: A, B, C.
          answer_line: "Possible letters: {labels}."
          answer_line_past_26: "Possible labels: {labels}."
          # For what a request leaves out.
          choice_instructions: Which of these fits best?
          noul_instructions: Does this hold?
          score_instructions: Where does this fall on the scale?
          noul_true: it holds
          noul_false: it does not hold
        messages:
          - role: system
            content: "{{ wording.lead }}"
          - role: user
            content: |-
              {% macro show(value) -%}
              {{ value | trim if value is string else '' if value is none else value | json(indent=2) }}
              {%- endmacro -%}
              <state>
              {{ images }}{{ '\n' if images and state else '' }}{{ state if state is string else state | json(indent=2) }}
              </state>

              {{ wording.score_heading if question.type == 'score' else 'Question:' }} {{ show(question.instructions) or wording[question.type ~ '_instructions'] }}

              Options:
              {%- for option in options %}
              {%- set is_noul = question.type == 'noul' %}
              {%- set text = wording['noul_' ~ option.key] if is_noul and option.description is none else show(option.description) %}
              {{ option.label }}. {{ 'level ' if question.type == 'score' else '' }}{{ {'true': 'yes', 'false': 'no'}[option.key] if is_noul else option.key }}
              {%- if text %}: {{ text }}{% endif %}
              {%- endfor %}

              {{ (wording.answer_line if options | length <= 26 else wording.answer_line_past_26) | replace('{labels}', options | join(', ', 'label')) }}
        label_tokens: standalone
        noul: [true, false]
        temperature: "@?calibration.json#temperatures"

  - name: OneJev-0.8B
    aliases: [OneJev1.6-0.8B]
    source:
      hub: OmniJev/OneJev1.6-0.8B
      revision: c89933c277629b707895bff752c61d2b0664c85e
    description: Qwen3.5-0.8B trained for decisions. Not yet run with its real weights.
    licence: Apache-2.0
    weights_gb: 1.7
    inputs: [text, image]
    limits: {context_tokens: 32768}
    image_options: *qwen_images
    prompt: *onejev

  - name: all-MiniLM-L6-v2
    aliases: [minilm]
    source:
      hub: sentence-transformers/all-MiniLM-L6-v2
      revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    description: A fast English sentence encoder, for `systemone train`.
    licence: Apache-2.0
    weights_gb: 0.09
    inputs: [text]
    tasks: [decide]
    encoder: {}

  - name: all-mpnet-base-v2
    aliases: [mpnet]
    source:
      hub: sentence-transformers/all-mpnet-base-v2
      revision: e8c3b32edf5434bc2275fc9bab85f82640a19130
    description: A larger English sentence encoder, more accurate and slower.
    licence: Apache-2.0
    weights_gb: 0.44
    inputs: [text]
    tasks: [decide]
    encoder: {}

  - name: paraphrase-multilingual-MiniLM-L12-v2
    aliases: [multilingual-minilm]
    source:
      hub: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      revision: e8f8c211226b894fcb81acc59f3b34ba3efd5f42
    description: A sentence encoder for 50 languages.
    licence: Apache-2.0
    weights_gb: 0.47
    inputs: [text]
    tasks: [decide]
    encoder: {}

  - name: e5-small-v2
    aliases: [e5-small]
    source:
      hub: intfloat/e5-small-v2
      revision: ffb93f3bd4047442299a41ebb6fa998a38507c52
    description: An English sentence encoder with a window of 512 tokens.
    licence: MIT
    weights_gb: 0.13
    inputs: [text]
    tasks: [decide]
    encoder: {prefix: "query: "}

  - name: dinov2-small
    aliases: [dinov2]
    source:
      hub: facebook/dinov2-small
      revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
    description: An image encoder, for `systemone train`.
    licence: Apache-2.0
    weights_gb: 0.09
    inputs: [image]
    tasks: [decide]
    encoder: {}

  - name: ms-marco-MiniLM-L6-v2
    aliases: [ms-marco]
    source:
      hub: cross-encoder/ms-marco-MiniLM-L6-v2
      revision: 233902d25c440f23af6f7d6e94d2946bac0bee0a
    description: A fast English cross-encoder, for /v1/rerank.
    licence: Apache-2.0
    weights_gb: 0.09
    inputs: [text]
    tasks: [rerank]
    encoder: {}
