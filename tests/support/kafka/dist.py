"""Apache Kafka's jars, fetched with Maven, and the command lines that run them."""

import dataclasses
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from tests.support.machine import cache_entry, unavailable
from tests.support.process import TetheredProcess

NEWEST = "4.4.0"
OLDEST = "3.9.0"

_JAVA_SOURCES = Path(__file__).with_name("java")
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
# slf4j-simple starts at once, where Log4j takes most of a second. Only one backend may be present.
_LOG_BACKEND = "org.slf4j:slf4j-simple:1.7.36"
_OTHER_BACKENDS = ("slf4j-reload4j-", "slf4j-log4j12-", "log4j-slf4j")
_JVM_FLAGS = (
    "-XX:TieredStopAtLevel=1",
    "-XX:C1MaxInlineSize=6",  # these two: a short-lived JVM spends a third of its time compiling
    "-XX:C1MaxInlineLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Xms96m",
    "-Xmn48m",
    "-Xlog:disable",
    "-Dfile.encoding=UTF-8",
    "-Djava.awt.headless=true",
    "-Dlog4j2.statusLoggerLevel=OFF",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class KafkaDist:
    """One release of Kafka, ready to run."""

    version: str
    home: Path
    jars: tuple[Path, ...]
    jvm_flags: tuple[str, ...] = ()

    def __repr__(self):
        return f"KafkaDist({self.version})"

    @property
    def release(self):
        """The version as numbers, to compare: `dist.release >= (4, 0)`."""
        return tuple(int(part) for part in self.version.split("."))

    @property
    def class_path(self):
        return os.pathsep.join(map(str, self.jars))

    @property
    def fingerprint(self):
        """Changes with whatever makes a JVM ignore a class archive: the JVM, or a jar's path or age."""
        return _digest(_jvm_identity(), *(f"{jar} {jar.stat().st_mtime_ns}" for jar in self.jars))

    def jar(self, artifact):
        """The jar of one of Kafka's own artefacts, such as `kafka-metadata`."""
        (path,) = (jar for jar in self.jars if jar.name == f"{artifact}-{self.version}.jar")
        return path

    def with_artifacts(self, *artifacts):
        """This release with more on its class path, with the dependencies that it lacks.

        Each is one of Kafka's own, as `artifact[:classifier]`, or `group:artifact:version[:classifier]`.
        """
        coordinates = sorted(_coordinate(artifact, self.version) for artifact in artifacts)
        fetched = _fetch(f"kafka-{self.version}-with-{_digest(*coordinates)}", coordinates, self.version)
        known = set(map(_unversioned, self.jars))
        return self.with_jars(*(jar for jar in fetched if _unversioned(jar) not in known))

    def with_local_tiered_storage(self):
        """Adds LocalTieredStorage, the RemoteStorageManager of Kafka's own tests."""
        classifier = "test" if self.release < (4, 0) else "test-fixtures"
        return self.with_artifacts(f"kafka-storage:{classifier}")

    def with_file_connectors(self):
        """Adds Connect's runtime and the FileStream connectors."""
        if self.release < (4, 4):
            return self.with_artifacts("connect-runtime", "connect-file")
        # Maven has no connect-file for 4.4.0.
        dist = self.with_artifacts("connect-runtime", "org.apache.kafka:connect-file:4.3.0")
        return dist.with_sources(_JAVA_SOURCES / "AppInfoParser.java")

    def with_jars(self, *jars):
        # Appended, because a class archive holds only for a class path that starts as its own did.
        return dataclasses.replace(self, jars=(*self.jars, *jars))

    def with_sources(self, *sources):
        """This release with these Java files compiled onto its class path."""
        digest = _digest(_jvm_identity(), *(source.read_text() for source in sources))
        with cache_entry(f"kafka-{self.version}-classes-{digest}") as folder:
            jar = folder.resolve() / "classes.jar"
            if not jar.exists():
                folder.mkdir(exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    classes = Path(scratch, "classes")
                    javac = [_program("javac"), "-proc:none", "-cp", self.class_path, "-d", classes]
                    _run([*javac, *sources])
                    Path(shutil.make_archive(str(classes), "zip", classes)).rename(jar)
        return self.with_jars(jar)

    def command(self, main_class, *args, heap="512m", log_level="warn", jvm_flags=()):
        """The command line for a main class. It logs to standard error."""
        return [
            _program("java"),
            *_JVM_FLAGS,
            *self.jvm_flags,
            f"-Xmx{heap}",
            f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
            *jvm_flags,
            *("-cp", self.class_path, main_class),
            *map(str, args),
        ]

    def run(self, main_class, *args, stdin="", check=True, timeout=300, **options):
        """Run a tool to its end. Its output is text, unless `stdin` is bytes."""
        return _run(self.command(main_class, *args, **options), stdin=stdin, check=check, timeout=timeout)

    def spawn(self, main_class, *args, log, log_level="info", **options):
        """Start a server that appends its output to `log`. The caller must `close()` the result."""
        with Path(log).open("ab") as output:
            command = self.command(main_class, *args, log_level=log_level, **options)
            return TetheredProcess(command, stdout=output, stderr=output, cwd=Path(log).parent)

    def dump_log(self, files, *args, metadata=True):
        """What DumpLogSegments prints. It exits 0 on a bad CRC, so look for `isvalid: false`."""
        files = [files] if isinstance(files, str | Path) else files
        with zipfile.ZipFile(self.jar("kafka-tools")) as tools:
            moved = "org/apache/kafka/tools/DumpLogSegments.class" in tools.namelist()
        package = "org.apache.kafka.tools" if moved else "kafka.tools"
        decoder = "--cluster-metadata-decoder" if metadata else "--print-data-log"
        names = ",".join(map(str, files))
        return self.run(f"{package}.DumpLogSegments", decoder, *args, "--files", names).stdout


def fetch_jars(version):
    """A release as Maven serves it. `kafka_warmup.kafka_distribution` gives one that starts faster."""
    artifacts = [_coordinate(name, version) for name in ("kafka_2.13", "kafka-tools")]
    jars = _fetch(f"kafka-{version}", [*artifacts, _LOG_BACKEND], version)
    # Without Log4j's core a server skips its set-up. `with_artifacts` brings it back for those that need it.
    jars = tuple(jar for jar in jars if not jar.name.startswith("log4j-core-"))
    dist = KafkaDist(version=version, home=jars[0].parents[1], jars=jars)
    return dist.with_sources(_JAVA_SOURCES / "FormatAll.java")


def _coordinate(artifact, version):
    if artifact.count(":") >= 2:
        return artifact
    name, *classifier = artifact.split(":")
    return ":".join(["org.apache.kafka", name, version, *classifier])


def _unversioned(jar):
    return re.sub(r"-\d[\w.]*(-\d+)?(?=(-[a-z]+)?$)", "", jar.stem)


def _fetch(entry, coordinates, version):
    with cache_entry(entry) as folder:
        libs = folder / "libs"
        if not libs.is_dir():
            folder.mkdir(exist_ok=True)
            pom, staged = folder / "pom.xml", folder / "libs.part"
            pom.write_text(_pom(coordinates))
            (folder / ".mvn").mkdir(exist_ok=True)
            (folder / ".mvn" / "jvm.config").write_text("-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
            shutil.rmtree(staged, ignore_errors=True)
            maven = [_program("mvn"), "-B", "-q", "-f", pom, _COPY_DEPENDENCIES]
            result = _run([*maven, f"-DoutputDirectory={staged.resolve()}"], check=False, timeout=550)
            if result.returncode:
                unavailable(
                    f"Kafka {version}", f"Maven could not fetch {coordinates}:\n{result.stdout[:2000]}"
                )
            staged.rename(libs)
    return tuple(
        sorted(jar for jar in libs.resolve().glob("*.jar") if not jar.name.startswith(_OTHER_BACKENDS))
    )


def _pom(coordinates):
    def element(coordinate):
        fields = zip(("groupId", "artifactId", "version", "classifier"), coordinate.split(":"), strict=False)
        return "".join(f"<{tag}>{value}</{tag}>" for tag, value in fields)

    dependencies = "".join(f"<dependency>{element(coordinate)}</dependency>" for coordinate in coordinates)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{element('logkeel:test-servers:1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )


def _program(name):
    return shutil.which(name) or unavailable(
        name, "install a JDK 17 or later and Maven (Debian: apt install default-jdk-headless maven)"
    )


def _jvm_identity():
    java = Path(_program("java")).resolve()
    return f"{java} {java.stat().st_mtime_ns}"


def _digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def _run(command, *, stdin="", check=True, timeout=300):
    pipe = subprocess.PIPE
    decoding = {"encoding": "utf-8", "errors": "replace"} if isinstance(stdin, str) else {}
    process = TetheredProcess(command, stdin=pipe, stdout=pipe, stderr=pipe, **decoding)
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    finally:
        process.close()
    if check and process.returncode:
        words = " ".join(
            word for word in map(str, command) if not word.startswith(("-X", "-D")) and len(word) < 400
        )
        raise AssertionError(f"{words} exited with {process.returncode}:\n{stdout[-3000:]}\n{stderr[-3000:]}")
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
