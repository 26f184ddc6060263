"""What differs between providers, as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    url: str | None = None
    key_variable: str | None = None
    needs_key: bool = True
    endpoint: str = "chat"
    chat_cap_field: str = "max_tokens"
    ignores_other_cap_field: bool = False  # so a row's own name for its cap must not be passed on
    host_suffix: str | None = None  # recognises a provider whose URL is the customer's own
    price_list: str | None = None  # its name in genai-prices
    self_hosted: bool = False  # a model's list price says nothing about what it costs here
    few_slots: bool = False  # told, since a queue that is served in any order looks like many slots
    shows_schema: tuple[str, ...] = ()  # the endpoints that tell the model a schema, not only hold it to one
    cache_breakpoints: bool = False  # takes OpenAI's explicit prompt-cache markers
    cache_control_models: tuple[str, ...] = ()  # how the models start whose chat takes Anthropic's markers


PRESETS = {
    "openai": Preset(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        chat_cap_field="max_completion_tokens",
        price_list="openai",
        shows_schema=("chat", "responses"),
        cache_breakpoints=True,
    ),
    "azure": Preset(
        None,
        "AZURE_OPENAI_API_KEY",
        chat_cap_field="max_completion_tokens",
        host_suffix=".openai.azure.com",
        price_list="azure",
        shows_schema=("chat", "responses"),
    ),
    "anthropic": Preset(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        endpoint="messages",
        price_list="anthropic",
        shows_schema=("messages",),
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", price_list="google"
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        price_list="openrouter",
        cache_control_models=("anthropic/",),
    ),
    "groq": Preset(
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        chat_cap_field="max_completion_tokens",
        price_list="groq",
    ),
    "ollama": Preset(
        "http://localhost:11434/v1",
        needs_key=False,
        ignores_other_cap_field=True,
        self_hosted=True,
        few_slots=True,
    ),
    "vllm": Preset("http://localhost:8000/v1", "VLLM_API_KEY", needs_key=False, self_hosted=True),
}
COMPATIBLE = Preset(needs_key=False)
