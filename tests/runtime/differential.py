"""Random steps beside protected pages: `python -m tests.runtime.differential FIRST COUNT`."""

import faulthandler
import sys

from tests.runtime.support import check_random, check_random_matrix

if __name__ == "__main__":
    faulthandler.enable()
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        print(f"seed {seed}", end="\r", flush=True)
        (check_random if seed % 4 else check_random_matrix)(seed)
    print(f"{count} steps from seed {first} agree with the oracle")
