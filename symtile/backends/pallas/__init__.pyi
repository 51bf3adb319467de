from .lint import Finding as Finding
from .lint import Findings as Findings
from .lint import lint_blocks as lint_blocks
from .module import pallas_source as pallas_source
from .specs import PallasInput as PallasInput
from .specs import PallasSpecs as PallasSpecs
