"""Random steps beside protected pages: `python -m tests.runtime.differential FIRST COUNT [CPU]`.

CPU is SSE2, AVX2 or AVX512. By default each step draws one of those that the host can run.
"""

import faulthandler
import sys

from tests.runtime import support

if __name__ == "__main__":
    faulthandler.enable()
    first, count = map(int, sys.argv[1:3])
    cpu = getattr(support, sys.argv[3]) if sys.argv[3:] else None
    for seed in range(first, first + count):
        print(f"seed {seed}", end="\r", flush=True)
        (support.check_random if seed % 4 else support.check_random_matrix)(seed, cpu=cpu)
    print(f"{count} steps from seed {first} agree with the oracle")
