interactions:
- request:
    headers:
      a:
      - b
    method: POST
    parsed_body:
      messages:
      - content: s
        role: system
      - content:
        - text: hi
          type: text
        role: user
      - content: null
        role: assistant
        tool_calls:
        - function:
            arguments: '{"a":1}'
            name: f
          id: c
          type: function
      - content: ok
        role: tool
        tool_call_id: c
      model: m
      tools:
      - function:
          name: f
          parameters: {}
        type: function
    uri: http://model.test/v1/chat/completions
  response:
    body:
      string: "{\"id\": \"chatcmpl-r1\", \"created\": 1798195034, \"model\": \"m\"\
        , \"object\": \"chat.completion\", \"choices\": [{\"index\": 0, \"message\"\
        : {\"role\": \"assistant\", \"content\": \"\u597D\", \"tool_calls\": [{\"\
        id\": \"c2\", \"type\": \"function\", \"function\": {\"name\": \"f\", \"arguments\"\
        : \"{\\\"a\\\": 1}\"}}], \"reasoning_content\": \"r\"}, \"finish_reason\"\
        : \"tool_calls\", \"logprobs\": null}], \"usage\": {\"prompt_tokens\": 0,\
        \ \"completion_tokens\": 0, \"total_tokens\": 0}}"
    headers: {}
    status:
      code: 200
