"""Values that look like secrets, generated so that the repository holds none."""

import string
from random import Random

LETTERS, HEX = string.ascii_letters, "0123456789abcdef"


def random_text(length, alphabet=LETTERS + string.digits):
    return "".join(Random(length).choices(alphabet, k=length))


def private_key(kind="RSA "):
    name, body = f"{kind}PRIVATE" + " KEY", random_text(192)
    lines = [body[start : start + 64] for start in (0, 64, 128)]
    return "\n".join([f"-----BEGIN {name}-----", *lines, f"-----END {name}-----", ""])


PASSWORD = f"{random_text(7)}!{random_text(5)}"
