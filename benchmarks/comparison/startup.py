"""Run in a contender's environment: prints the CPU seconds of switching it on, and of all up to its first span."""

import sys
import time

import openai

from .contenders import BARE, by_name
from .workload import Script, Workload


def main() -> None:
    contender = by_name(sys.argv[1])
    client = openai.OpenAI(base_url=f"{sys.argv[2]}/v1", api_key=contender.name, max_retries=0)
    # The SDK loads these on first use, and so would charge them to whichever contender patches them.
    completions = client.chat.completions

    start = time.process_time()
    contender.instrument()
    switched_on = time.process_time() - start

    from .backend import Backend

    backend = Backend()
    for _ in completions.create(**Workload(Script(20)).request()):
        pass
    first_call = time.process_time() - start
    if backend.spans != (contender is not BARE):
        sys.exit(f"{contender.name} cannot be compared, as its first call made {backend.spans} spans.")
    print(switched_on, first_call)


if __name__ == "__main__":
    main()
