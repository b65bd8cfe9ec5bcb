"""Client files, judged by Kafka's own AdminClient on a real cluster, where an ACL proves who logged in."""

import pytest

from tests.support.certificates import STORE_PASSWORD, java_keystore
from tests.support.kafka.client_files import verdict_of_logkeel, verdicts_of_java
from tests.support.kafka.secured import password_of

USER = "file-capture"
MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
PLAINTEXT = "bootstrap.servers={PLAINTEXT}\n"
TRUST = "ssl.truststore.location={trust}\n"
MUTUAL = "bootstrap.servers={MTLS}\nsecurity.protocol=SSL\n" + TRUST
KEYS = "ssl.keystore.location={jks}\nssl.keystore.password={password}\nssl.key.password=key-secret\n"
SCRAM = "bootstrap.servers={SASL}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n" + TRUST
JAAS = f"sasl.jaas.config={MODULE} required "
LOGIN = JAAS + 'username="{user}" password="{secret}";\n'

ACCEPTED = {
    "JKS stores": MUTUAL + KEYS + "ssl.truststore.password={password}",
    "a JKS truststore without its password": MUTUAL + KEYS,
    "a JCEKS keystore": MUTUAL + KEYS.replace("jks", "jceks") + "ssl.keystore.type=JCEKS",
    "a truststore as the keystore": SCRAM + LOGIN + KEYS.replace("jks", "trust"),
    "no protocol and a leftover login": PLAINTEXT + "sasl.mechanism=SCRAM-SHA-512\n" + LOGIN,
    "no protocol and no host name check": PLAINTEXT + "ssl.endpoint.identification.algorithm=",
    "unused stores that are gone": PLAINTEXT + "ssl.truststore.location=gone\nssl.keystore.location=gone",
    "an unused GSSAPI": MUTUAL + KEYS + "sasl.mechanism=GSSAPI\nsasl.kerberos.service.name=kafka",
    "an unused login that is broken": MUTUAL + KEYS + "sasl.mechanism=NONE\nsasl.jaas.config=TODO",
    "stray keys": "BOOTSTRAP_SERVERS=\nSECURITY_PROTOCOL=SSL\nSASL_MECHANISM=PLAIN\n" + SCRAM + LOGIN,
    "comments": SCRAM + JAAS + '/* a; b="c" */ username={user}/**/password = /* d */ "{secret}"; // prod',
    "comments to the line's end": SCRAM + JAAS + '// a;\\n username="{user}" / b\\n password="{secret}";',
    "quoted names": SCRAM + f"sasl.jaas.config='{MODULE}' \"REQUIRED\" "
    "\"username\"='{user}''password'='{secret}';",
    "a repeated option": SCRAM + LOGIN.replace("username", "username=old username"),
}
REFUSED = {
    "a wrong truststore password": MUTUAL + KEYS + "ssl.truststore.password=guess",
    "a wrong keystore password": MUTUAL + KEYS + "ssl.keystore.password=guess",
    "a wrong key password": MUTUAL + KEYS + "ssl.key.password=guess",
    "a wrong JCEKS key password": ACCEPTED["a JCEKS keystore"] + "\nssl.key.password=guess",
    "no key password": MUTUAL + KEYS.replace("ssl.key.password", "#"),
    "an empty protocol": PLAINTEXT + "security.protocol=",
    "no mechanism": SCRAM.replace("sasl.mechanism", "#") + LOGIN,
    "a semicolon in a comment": SCRAM + LOGIN.replace(" password", " // password"),
    "a hash after the semicolon": SCRAM + LOGIN.replace(";", "; # prod"),
    "two modules": SCRAM + LOGIN.replace(";", f"; {MODULE} required;"),
}


@pytest.fixture(scope="module")
def files(secured_kafka, tmp_path_factory):
    folder, identity = tmp_path_factory.mktemp("client-files"), secured_kafka.identity(USER)
    blanks = {name: secured_kafka.node.address(name) for name in ("PLAINTEXT", "MTLS", "SASL")}
    blanks |= {kind: java_keystore(identity, kind.upper(), "key-secret") for kind in ("jks", "jceks")}
    blanks |= {"trust": secured_kafka.authority.java_truststore("JKS"), "password": STORE_PASSWORD}
    blanks |= {"user": USER, "secret": password_of(USER)}
    for name, text in (ACCEPTED | REFUSED).items():
        (folder / name).write_text(text.format(**blanks), encoding="latin-1")
    return {name: folder / name for name in ACCEPTED | REFUSED}


@pytest.fixture(scope="module")
def java(files, kafka_dist):
    return dict(zip(files, verdicts_of_java(kafka_dist, files.values()), strict=True))


@pytest.mark.parametrize("name", ACCEPTED)
async def test_what_java_accepts_works(files, java, name):
    assert (java[name], await verdict_of_logkeel(files[name])) == ("ok", "ok")


@pytest.mark.parametrize("name", REFUSED)
async def test_what_java_refuses_is_refused_with_its_line(files, java, name):
    assert java[name] != "ok"
    verdict = await verdict_of_logkeel(files[name])
    assert f"{files[name]}, line " in verdict
    assert "guess" not in verdict
    assert "pass=word" not in verdict
