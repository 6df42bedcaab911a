"""Amazon Bedrock's Converse and ConverseStream."""

from towtank.protocols.apis import ModelApi
from towtank.protocols.apis.bedrock import credentials

API = ModelApi(
    "bedrock",
    claimed_paths=r"^/(model|guardrail)/",
    base_url_variables=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEDROCK_RUNTIME_ENDPOINT"),
    offline_hooks=credentials.HOOKS,
    offline_variables=credentials.variables,
    hooks=credentials.SIGNING_HOOKS,
    other_routes=r"/model/[^/]+/invoke[\w-]*$",
    usage={"cache_read_beside": "cacheReadInputTokens", "cache_write_beside": "cacheWriteInputTokens"},
)
