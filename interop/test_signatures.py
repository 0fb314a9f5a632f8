"""`card sign` and `card verify` against the SDKs' own verifiers and signers."""

import json

import pytest

from harness import SDKS, output_of, run

pytestmark = pytest.mark.parametrize("sdk", SDKS, ids=str)


@pytest.fixture
def files(attache, demo_url, sdk, tmp_path):
    """A card in the SDK's version, a key pair, and the card as attache signs it."""
    card = attache.json("card", "convert", demo_url, "--to", sdk.version)
    card["description"] = "Grüße, 世界"
    # The specification's form and the SDKs' differ over a requirement without scopes.
    if sdk.version == "1.0":
        card["securityRequirements"] = [{"schemes": {"bearer": {}}}]
    (tmp_path / "card").write_text(json.dumps(card))
    key = ("--key", tmp_path / "key", "--generate", "--kid", "k1", "--jwks-out", tmp_path / "jwks")
    signed = attache.json("card", "sign", tmp_path / "card", *key)
    (tmp_path / "signed").write_text(json.dumps(signed))
    return tmp_path


def tamper(file):
    file.write_text(json.dumps(json.loads(file.read_text()) | {"name": "another"}))


def test_the_sdk_verifies_our_signature(sdk, files):
    verify = [*sdk.command("signing"), "verify", files / "signed", files / "jwks"]
    assert output_of(verify).splitlines()[-1] == "verified"
    tamper(files / "signed")
    assert run(verify).returncode != 0


def test_we_verify_the_sdks_signature(attache, sdk, files):
    theirs = files / "theirs"
    theirs.write_text(output_of([*sdk.command("signing"), "sign", files / "card", files / "key"]))
    result = attache.run("card", "verify", theirs, "--jwks", files / "jwks", "-o", "json")
    found = json.loads(result.stdout)
    form = "pruned" if sdk.version == "1.0" else "python-0.3"
    assert (result.returncode, found["status"], found["form"]) == (0, "verified", form), found
    tamper(theirs)
    result = attache.run("card", "verify", theirs, "--jwks", files / "jwks", "-o", "json")
    assert (result.returncode, json.loads(result.stdout)["status"]) == (1, "invalid")
