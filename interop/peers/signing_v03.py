"""Signs or verifies a card with the official A2A 0.3 Python SDK.

Usage: sign CARD KEY.pem | verify CARD JWKS
"""

import json
import sys
from pathlib import Path
from typing import Any, cast

from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier
from jwt import PyJWKSet


def main(action: str, card_file: str, key_file: str) -> None:
    card = AgentCard.model_validate_json(Path(card_file).read_text())
    key = Path(key_file).read_text()
    if action == "sign":
        header = {"alg": "ES256", "kid": "k1", "typ": "JOSE"}
        signer = create_agent_card_signer(key, cast(Any, header))
        print(signer(card).model_dump_json(exclude_none=True))
    else:
        keys = PyJWKSet.from_dict(json.loads(key))
        create_signature_verifier(lambda kid, _: keys[kid or ""], ["ES256"])(card)
        print("verified")


if __name__ == "__main__":
    main(*sys.argv[1:])
