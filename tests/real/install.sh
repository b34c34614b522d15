#!/bin/sh
# Installs llama.cpp, ollama and SmolLM2-135M-Instruct for `make test-real`: 500 MB to download, under 2 GB on disk.
# Finished steps are skipped. PYTHON names an interpreter that has huggingface_hub.
set -eu

python=${PYTHON:-python3}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tokenpace/real
mkdir -p "$cache"

fail() {
    echo "tests/real/install.sh: $1" >&2
    exit 1
}

# Each step leaves its mark last, so that one which was interrupted is done again.
install_server() {
    [ -e "$cache/$1/.complete" ] && return
    command -v micromamba >/dev/null ||
        fail "micromamba is needed to install $1. See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    rm -rf "${cache:?}/$1"
    micromamba create --quiet --yes --prefix "$cache/$1" --override-channels --channel conda-forge "$1=*=cpu*"
    touch "$cache/$1/.complete"
}

install_server llama.cpp
install_server ollama
[ -e "$cache/smol-q8.gguf" ] && exit 0

"$python" -c 'import huggingface_hub' 2>/dev/null ||
    fail "$python lacks huggingface_hub. Install it, or set PYTHON to an interpreter that has it."
rm -rf "$cache/build" "$cache/ollama-models"
mkdir "$cache/build"
"$python" - "$cache/build/weights" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download

wanted = ["*.json", "merges.txt", "model.safetensors"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=sys.argv[1], allow_patterns=wanted)
PYTHON

cat >"$cache/build/Modelfile" <<'MODELFILE'
FROM ./weights
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_ctx 4096
PARAMETER num_thread 1
MODELFILE

# ollama turns the weights into GGUF without PyTorch, but only through a running server.
port=$("$python" -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
ollama=$cache/ollama/bin/ollama
export HOME="$cache/build" OLLAMA_HOST="127.0.0.1:$port" OLLAMA_MODELS="$cache/ollama-models" OLLAMA_NO_CLOUD=1
"$ollama" serve >"$cache/build/ollama.log" 2>&1 &
server=$!
trap 'kill "$server"' EXIT
trap 'exit 130' INT TERM
tries=0
until "$ollama" list >/dev/null 2>&1; do
    tries=$((tries + 1))
    [ "$tries" -lt 120 ] || fail "ollama did not start. See $cache/build/ollama.log"
    sleep 1
done
"$ollama" create smol --file "$cache/build/Modelfile" >"$cache/build/create.log" 2>&1 ||
    fail "ollama could not convert the model. See $cache/build/create.log"

# llama.cpp takes the same GGUF, and decodes it several times faster at 8 bits.
gguf=$("$ollama" show smol --modelfile | sed -n 's/^FROM //p')
"$cache/llama.cpp/bin/llama-quantize" "$gguf" "$cache/build/smol-q8.gguf" Q8_0 1 >"$cache/build/quantize.log" 2>&1 ||
    fail "llama.cpp could not quantize the model. See $cache/build/quantize.log"
mv "$cache/build/smol-q8.gguf" "$cache/smol-q8.gguf"
rm -rf "$cache/build"
