"""Greedy decoding on the CPU, free or held to a JSON Schema."""

import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

LONGEST_STRING = 60


class Model:
    def __init__(self, name):
        self.name = name
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).eval()

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)


class Answer:
    """One answer, written token by token."""

    def __init__(self, model, messages):
        self.model = model
        prompt = model.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        self.tokens = model.encode(prompt)
        self.prompt_size = len(self.tokens)
        self._cache, self._seen, self._logits = None, 0, None

    @property
    def size(self):
        return len(self.tokens) - self.prompt_size

    @property
    def text(self):
        return self.model.tokenizer.decode(self.tokens[self.prompt_size :])

    def write_freely(self, limit):
        """Returns whether the model ended the answer itself."""
        while self.size < limit:
            if (token := int(self._next().argmax())) == self.model.tokenizer.eos_token_id:
                return True
            self.tokens.append(token)
        return False

    def write_json(self, schema):
        """The schema dictates the keys and punctuation, as a server's grammar would. The model chooses every value."""
        kind = schema.get("type")
        if "anyOf" in schema:
            wants_null = {"type": "null"} in schema["anyOf"] and self._best_piece().strip() == "null"
            self.write_json({"enum": [None]} if wants_null else schema["anyOf"][0])
        elif "enum" in schema or kind == "boolean":
            self._choose([json.dumps(value, ensure_ascii=False) for value in schema.get("enum", [True, False])])
        elif kind == "object":
            self._force("{")
            for position, (key, inner) in enumerate(schema["properties"].items()):
                self._force(f"{', ' if position else ''}{json.dumps(key, ensure_ascii=False)}:")
                self.write_json(inner)
            self._force("}")
        elif kind in ("number", "integer"):
            self._write_number()
        elif kind == "string":
            self._write_string()
        else:
            raise ValueError(f"response_format: this server cannot hold an answer to {json.dumps(schema)}")

    def _write_number(self):
        digits = list("0123456789")
        self._choose(digits)
        if self._best_piece() == ".":
            self._force(".")
            self._choose(digits, lead="")
            if (piece := self._best_piece()) in digits:
                self._force(piece)

    def _write_string(self):
        self._force(' "')
        for _ in range(LONGEST_STRING):
            token = int(self._next().argmax())
            piece = self.model.tokenizer.decode([token])
            if token == self.model.tokenizer.eos_token_id or any(mark in piece for mark in '"\\\n\t'):
                break
            self.tokens.append(token)
        self._force('"')

    def _choose(self, texts, lead=" "):
        options, at = [self.model.encode(lead + text) for text in texts], 0
        while options := [option for option in options if len(option) > at]:
            logits = self._next()
            self.tokens.append(max((option[at] for option in options), key=lambda token: logits[token]))
            options = [option for option in options if option[at] == self.tokens[-1]]
            at += 1

    def _best_piece(self):
        return self.model.tokenizer.decode([int(self._next().argmax())])

    def _force(self, text):
        self.tokens += self.model.encode(text)

    @torch.inference_mode()
    def _next(self):
        if self._seen < len(self.tokens):
            unseen = torch.tensor([self.tokens[self._seen :]])
            output = self.model.network(unseen, cache=self._cache, use_cache=True, logits_to_keep=1)
            self._cache, self._seen, self._logits = output.past_key_values, len(self.tokens), output.logits[0, -1]
        return self._logits
