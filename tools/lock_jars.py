"""Rewrite the local stack's jar locks. Needs Maven. Run it after changing a version below."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

ROOTS = {
    "kafka": ["org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36"],
    "neo4j": ["org.neo4j:neo4j:5.26.30"],
}
NEVER_LOADED = ("hadoop-", "parquet-", "jts-core")
LOCKS = Path(__file__).parent.parent / "src" / "graphfeed" / "devstack"


def resolve(roots: list[str]) -> list[Path]:
    template = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    dependencies = "".join(template.format(*root.split(":")) for root in roots)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>lock</groupId><artifactId>lock</artifactId>"
            f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
        )
        options = ["-Dmdep.outputFile=classpath", "-Dmdep.includeScope=runtime", "-Dmdep.pathSeparator=|"]
        subprocess.run(["mvn", "-q", "-B", "-C", "dependency:build-classpath", *options], cwd=folder, check=True)
        return [Path(jar) for jar in Path(folder, "classpath").read_text().split("|")]


def line(jar: Path) -> str:
    content = jar.read_bytes()
    return f"{jar.as_posix().rpartition('/repository/')[2]} {len(content)} {hashlib.sha256(content).hexdigest()}\n"


if __name__ == "__main__":
    for server, roots in ROOTS.items():
        jars = [jar for jar in resolve(roots) if not jar.name.startswith(NEVER_LOADED)]
        (LOCKS / f"{server}.lock").write_text("".join(map(line, jars)))
