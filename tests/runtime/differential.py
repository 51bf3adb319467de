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
        if seed % 4:
            support.check_random(seed, cpu=cpu)
        else:
            support.check_random_matrix(seed, cpu, bits={0: 1, 20: 2, 40: 4, 60: 4}.get(seed % 80))
    print(f"{count} steps from seed {first} agree with the oracle")
