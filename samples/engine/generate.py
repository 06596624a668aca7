"""Streams a model's answer to a prompt. Downloading and tokenizing happen here, and the rest in the C++ engine."""

import argparse
import json
import logging
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy

logging.getLogger("transformers").addFilter(lambda record: "PyTorch was not found" not in record.getMessage())

from huggingface_hub import snapshot_download  # noqa: E402
from transformers import AutoTokenizer, GenerationConfig, TextStreamer  # noqa: E402

# With transformers' defaults.
SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
NEUTRAL = {"num_beams": 1, "num_return_sequences": 1, "length_penalty": 1, "typical_p": 1}
HANDLED = {*SAMPLING, "do_sample", "bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens"}
HANDLED |= {"use_cache", "cache_implementation", "transformers_version", "_from_model_config"}


def find_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    if model.startswith(("/", ".")) or Path(model).exists():
        raise ValueError(f"{model} is no folder.")
    files = ["*.json", "*.jinja", "*.txt", "tokenizer.model", "model*.safetensors"]
    return Path(snapshot_download(model, allow_patterns=files, ignore_patterns=["*/*"]))


def sampling_settings(folder: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """The model's own, unless the command line has others."""
    has_file = (folder / "generation_config.json").exists()
    own = GenerationConfig.from_pretrained(folder).to_diff_dict() if has_file else {}
    if unsupported := [
        name for name, value in own.items() if value and name not in HANDLED and value != NEUTRAL.get(name)
    ]:
        raise ValueError(f"generation_config.json sets {', '.join(unsupported)}, which this engine doesn't support.")
    given = {name: value for name in SAMPLING if (value := getattr(arguments, name)) is not None}
    settings = {name: own.get(name, usual) for name, usual in SAMPLING.items()}
    if not own.get("do_sample") and given.keys() <= {"repetition_penalty"}:
        settings["temperature"] = 0
    return settings | given


def generate(arguments: argparse.Namespace, engine_options: list[str]) -> int:
    folder = find_folder(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if tokenizer.chat_template and not arguments.raw:
        chat = [{"role": "user", "content": arguments.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    else:
        prompt = tokenizer.encode(arguments.prompt)
    request = {"prompt": prompt, "max_new_tokens": arguments.max_new_tokens, "seed": arguments.seed}
    request |= sampling_settings(folder, arguments)
    context = min(len(prompt) + arguments.max_new_tokens, 1 << 20)

    streamer, last = TextStreamer(tokenizer, skip_special_tokens=True), {}
    command = [arguments.engine, folder, "--batch=1", f"--context={context}", *engine_options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as engine:
        assert engine.stdin and engine.stdout
        with engine.stdin:
            print(json.dumps(request), file=engine.stdin)
        for last in map(json.loads, engine.stdout):
            streamer.put(numpy.array([last["token"]]))
    streamer.end()
    if "end" in last:
        rate = f", then {last['tokens_per_second']:.4g} tokens/s" if "tokens_per_second" in last else ""
        cut = " Stopped at --max-new-tokens." if last["end"] == "length" else ""
        print(f"First token after {last['first_token_seconds']:.3f} s{rate}.{cut}", file=sys.stderr)
    return engine.returncode


def main() -> int | str:
    parser = argparse.ArgumentParser(
        "./run generate", description=__doc__, epilog="Other options go to the engine; write them as --name=value."
    )
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a name")
    parser.add_argument("prompt", nargs="?", default="What is the capital of France?")
    parser.add_argument("--max-new-tokens", type=int, default=256, help="256 by default, whatever the model suggests")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, without the chat template")
    for name, usual in SAMPLING.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(usual), help="by default the model's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", required=True, help=argparse.SUPPRESS)
    try:
        arguments, engine_options = parser.parse_known_args()
        if any("=" not in option and option != "--prepare-all" for option in engine_options):
            parser.error(f"write the engine's options as --name=value, not: {' '.join(engine_options)}")
        return generate(arguments, engine_options)
    except (OSError, ValueError) as error:
        return f"generate: {error}"


if __name__ == "__main__":
    sys.exit(main())
