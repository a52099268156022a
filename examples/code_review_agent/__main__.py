"""python -m examples.code_review_agent --input "Review the code." [--provider openai]"""

import argparse
import sys

from deephost import Fabric, FabricError
from examples.code_review_agent import BASE_DIR, PROVIDERS, deepagents_config


def main() -> int:
    parser = argparse.ArgumentParser(description="Review the repository in examples/code_review_agent/repo.")
    parser.add_argument("--input", default="Review the code.")
    parser.add_argument("--provider", choices=PROVIDERS, help="use a real model, as set in examples/configs")
    parser.add_argument("--variant", choices=["deepagents"], help="the harness, as in NeMo Fabric's guide")
    arguments = parser.parse_args()
    try:
        result = Fabric().run_sync(
            deepagents_config(arguments.provider), base_dir=BASE_DIR, input=arguments.input
        )
    except FabricError as error:
        print(error, file=sys.stderr)
        return 2
    for call in result.output.calls:
        if call.kind == "tool":
            print(f"{call.name} {call.args}: {call.status}", file=sys.stderr)
    print(result.output.response)
    if result.error:
        print(result.error.message, file=sys.stderr)
    return 0 if result.status == "succeeded" else 1


if __name__ == "__main__":
    sys.exit(main())
