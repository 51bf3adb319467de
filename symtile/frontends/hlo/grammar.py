"""The parts of an instruction, as patterns. A space in one stands for any white space."""

from symtile.frontends.hlo.scanner import FLAT_GROUP, NAME, SHALLOW_GROUP, STRING

ASSIGNMENT = rf"(?:(?P<root>ROOT)\b(?! =) )?%?(?P<name>{NAME}) ="
OPCODE = r"[a-z][\w\-]*+"
LEAVES = ("parameter", "constant")
INLINE_BODY = rf"\{{(?= (?:ROOT\b )?%?{NAME} =)"

WORDS = rf'(?:[^\s,(){{}}\[\]"]++|{FLAT_GROUP}|{STRING}|(?!{INLINE_BODY}){SHALLOW_GROUP})*+'
"""An attribute's value, unless MORE follows."""

MORE = r"[\x20\t]*+(?:[({\[]|(?=-?\d|(?:true|false|-?inf|-?nan)[\s,]))"
"""A value goes on past deep brackets, and past spaces as in `literal=f32[2] {1, 2}`."""
