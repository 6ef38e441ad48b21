# The built-in catalog. docs/models.md explains each key, and says which entries have been run.
defaults:
  gpu: Qwen3-4B-Instruct
  cpu: SmolVLM-500M-Instruct
  encoder: all-MiniLM-L6-v2

models:
  - name: Qwen3-4B-Instruct
    aliases: [qwen3-4b]
    source:
      hub: Qwen/Qwen3-4B-Instruct-2507
      revision: cdbee75f17c01a7cc42f958dc650907174af0554
    description: A fast text model for one GPU.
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
    release_date: 2025-07-29
    inputs: [text]
    limits: {context_tokens: 32768}

  - name: SmolVLM-500M-Instruct
    aliases: [smolvlm-500m]
    source:
      hub: HuggingFaceTB/SmolVLM-500M-Instruct
      revision: 753c1752602b5e739af7a7fa6947a635051897a3
    description: A small model for trying things out on a CPU, with text and images.
    release_date: 2025-01-23
    inputs: [text, image]
    prompt: {state: "Text: \"{state}\"\n\n", option: "{label}: {text}"}
    temperature: 1.5
    # One tile of 512 pixels instead of up to 17.
    image_options: {do_image_splitting: false}

  - name: SmolVLM-256M-Instruct
    aliases: [smolvlm-256m]
    source:
      hub: HuggingFaceTB/SmolVLM-256M-Instruct
      revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
    description: A tiny model that sees, for tests.
    release_date: 2025-01-23
    inputs: [text, image]
    image_options: {do_image_splitting: false}

  - name: SmolLM2-135M-Instruct
    aliases: [smollm2-135m]
    source:
      hub: HuggingFaceTB/SmolLM2-135M-Instruct
      revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    description: A tiny text model, for tests. Its answers are near chance.
    release_date: 2024-10-31
    inputs: [text]

  - name: all-MiniLM-L6-v2
    aliases: [minilm]
    source:
      hub: sentence-transformers/all-MiniLM-L6-v2
      revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    description: A fast English sentence encoder, for `systemone train`.
    inputs: [text]
    tasks: [decide]
    encoder: {}

  - name: all-mpnet-base-v2
    aliases: [mpnet]
    source:
      hub: sentence-transformers/all-mpnet-base-v2
      revision: e8c3b32edf5434bc2275fc9bab85f82640a19130
    description: A larger English sentence encoder, more accurate and slower.
    inputs: [text]
    tasks: [decide]
    encoder: {}

  - name: paraphrase-multilingual-MiniLM-L12-v2
    aliases: [multilingual-minilm]
    source:
      hub: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      revision: e8f8c211226b894fcb81acc59f3b34ba3efd5f42
    description: A sentence encoder for 50 languages.
    inputs: [text]
    tasks: [decide]
    encoder: {}

  - name: e5-small-v2
    aliases: [e5-small]
    source:
      hub: intfloat/e5-small-v2
      revision: ffb93f3bd4047442299a41ebb6fa998a38507c52
    description: An English sentence encoder with a window of 512 tokens.
    inputs: [text]
    tasks: [decide]
    encoder: {prefix: "query: "}
