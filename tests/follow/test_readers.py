"""Real readers, with nothing declared, against the uncached function."""

import contextlib
import gzip
import importlib
import pickle
import ssl
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import loads, needing_rust, site_of, write

from filecache import cached_by_file


def text(template):
    return lambda path, n: write(path, template.replace("N", str(n)))


def binary(make):
    return lambda path, n: Path(path).write_bytes(make(str(n).encode()))


def including(template, included):
    def save(path, n):
        if not Path(path).exists():
            write(path, template)
        write("included", included.replace("N", str(n)))

    return save


def frame(method, library="pandas"):
    return lambda path, n: getattr(lib(library).DataFrame({"x": [n]}), method)(path)


def lib(name):
    return importlib.import_module(name)


def save_zip(path, n):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x", str(n))


def save_tar(path, n):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo(str(n)))


def save_rows(library):
    def save(path, n):
        with contextlib.closing(lib(library).connect(path)) as database:
            database.execute("drop table if exists t")
            database.execute(f"create table t as select {n}")
            database.commit()

    return save


def save_hdf(path, n):
    with lib("h5py").File(path, "w") as file:
        file["x"] = n


def save_tensor(path, n):
    lib("safetensors.numpy").save_file({"x": lib("numpy").array([n])}, path)


def save_certificate(path, n):
    needing_rust("trustme").CA(organization_name=str(n)).cert_pem.write_to_path(path)


def save_parts(path, n):
    Path(path).mkdir(exist_ok=True)
    frame("to_parquet")(f"{path}/{n // 2}.parquet", n)  # An edit, and then a new file.


def using(resource, use):
    with contextlib.closing(resource):
        return use(resource)


def rows(database):
    return using(database, lambda it: it.execute("select * from t").fetchall())


def certificates(path):
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)).load_verify_locations(path)
    return context.get_ca_certs()


def ini(path):
    (parser := lib("configparser").ConfigParser()).read(["absent.ini", path])
    return parser["s"]["x"]


def yaml_with_includes(path):
    class Loader(lib("yaml").SafeLoader): ...

    Loader.add_constructor("!include", lambda _, node: yaml_with_includes(node.value))
    return lib("yaml").load(Path(path).read_text(), Loader)


def module_at(path):
    spec = lib("importlib.util").spec_from_file_location("settings", path)
    spec.loader.exec_module(module := lib("importlib.util").module_from_spec(spec))
    return module.x


def save_module(path, n):  # Of another size, or Python itself would trust its bytecode.
    write(path, f"x = {n}" + " " * n)


CSV, XML = text("x\nN\n"), text("<a>N</a>")
PARQUET, SELECT = frame("to_parquet"), """ "select * from '" + PATH + "'" """
COMMENTED = """ "-- it's\\nselect * from read_csv('" + PATH + "')" """
# The file's suffix, how to save a number in it, a module to import, and how to read it.
READERS = {
    "open": ("txt", text("N"), "os", "using(open(PATH), list)"),
    "os.open": ("txt", text("N"), "os", "using(os.fdopen(os.open(PATH, os.O_RDONLY)), list)"),
    "pathlib": ("txt", text("N"), "pathlib", "pathlib.Path(PATH).read_bytes()"),
    "tomllib": ("toml", text("x=N"), "tomllib", "using(open(PATH, 'rb'), tomllib.load)"),
    "configparser": ("ini", text("[s]\nx=N"), "os", "ini(PATH)"),
    "pickle": ("pkl", binary(pickle.dumps), "pickle", "using(open(PATH, 'rb'), pickle.load)"),
    "gzip": ("gz", binary(gzip.compress), "gzip", "using(gzip.open(PATH), list)"),
    "zipfile": ("zip", save_zip, "zipfile", "using(zipfile.ZipFile(PATH), lambda z: z.read('x'))"),
    "tarfile": ("tar", save_tar, "tarfile", "using(tarfile.open(PATH), lambda t: t.getnames())"),
    "ElementTree": (
        "xml",
        XML,
        "xml.etree.ElementTree",
        "xml.etree.ElementTree.parse(PATH).findtext('.')",
    ),
    "runpy": ("py", text("x=N"), "runpy", "runpy.run_path(PATH)['x']"),
    "exec_module": ("py", save_module, "os", "module_at(PATH)"),
    "sqlite3": ("db", save_rows("sqlite3"), "sqlite3", "rows(sqlite3.connect(PATH))"),
    "sqlite3 URI": (
        "db",
        save_rows("sqlite3"),
        "sqlite3",
        "rows(sqlite3.connect('file:' + PATH + '?mode=ro', uri=True))",
    ),
    "sqlite3 absolute URI": (
        "a b.db",
        save_rows("sqlite3"),
        "sqlite3",
        "rows(sqlite3.connect(Path(PATH).absolute().as_uri(), uri=True))",
    ),
    "ssl": ("pem", save_certificate, "ssl", "certificates(PATH)"),
    "dotenv": ("env", text("X=N"), "dotenv", "dotenv.dotenv_values(PATH)"),
    "YAML include": (
        "yaml",
        including("a: !include included", "N"),
        "yaml",
        "yaml_with_includes(PATH)",
    ),
    "Jinja include": (
        "j2",
        including("{% include 'included' %}", "N"),
        "jinja2",
        "jinja2.Environment(loader=jinja2.FileSystemLoader('.')).get_template(PATH).render()",
    ),
    "numpy": ("txt", text("N"), "numpy", "numpy.loadtxt(PATH).tolist()"),
    "numpy.fromfile": ("bin", text("N"), "numpy", "numpy.fromfile(PATH, 'u1').tolist()"),
    "Pillow": (
        "pgm",
        text("P2 1 1 255 N\n"),
        "PIL.Image",
        "using(PIL.Image.open(PATH), lambda i: i.tobytes())",
    ),
    "pandas CSV": ("csv", CSV, "pandas", "pandas.read_csv(PATH).to_dict()"),
    "pandas Excel": (
        "xlsx",
        frame("to_excel"),
        "openpyxl pandas",
        "pandas.read_excel(PATH).to_dict()",
    ),
    "pandas Parquet": ("parquet", PARQUET, "pyarrow pandas", "pandas.read_parquet(PATH).to_dict()"),
    "pandas folder": ("d", save_parts, "pyarrow pandas", "pandas.read_parquet(PATH).to_dict()"),
    "pyarrow CSV": ("csv", CSV, "pyarrow.csv", "pyarrow.csv.read_csv(PATH).to_pydict()"),
    "pyarrow JSON": (
        "json",
        text('{"x":N}'),
        "pyarrow.json",
        "pyarrow.json.read_json(PATH).to_pydict()",
    ),
    "pyarrow Parquet": (
        "parquet",
        PARQUET,
        "pyarrow.parquet",
        "pyarrow.parquet.read_table(PATH).to_pydict()",
    ),
    "ParquetFile": (
        "parquet",
        PARQUET,
        "pyarrow.parquet",
        "pyarrow.parquet.ParquetFile(PATH).read().to_pydict()",
    ),
    "pyarrow dataset": (
        "d",
        save_parts,
        "pyarrow.dataset",
        "pyarrow.dataset.dataset(PATH).to_table().to_pydict()",
    ),
    "pyarrow map": (
        "txt",
        text("N"),
        "pyarrow",
        "using(pyarrow.memory_map(PATH), lambda m: m.read())",
    ),
    "pyarrow OSFile": (
        "txt",
        text("N"),
        "pyarrow",
        "using(pyarrow.OSFile(PATH), lambda m: m.read())",
    ),
    "polars CSV": ("csv", CSV, "polars", "polars.read_csv(PATH).rows()"),
    "polars JSON": ("json", text('[{"x":N}]'), "polars", "polars.read_json(PATH).rows()"),
    "polars scan": ("parquet", PARQUET, "polars", "polars.scan_parquet([PATH]).collect().rows()"),
    "polars IPC": ("arrow", frame("write_ipc", "polars"), "polars", "polars.read_ipc(PATH).rows()"),
    "polars pattern": (
        "d",
        save_parts,
        "polars",
        "polars.read_parquet(PATH + '/*.parquet').rows()",
    ),
    "duckdb SQL": ("csv", CSV, "duckdb", f"duckdb.sql({SELECT}).fetchall()"),
    "duckdb execute": (
        "parquet",
        PARQUET,
        "duckdb",
        f"duckdb.connect().execute({SELECT}).fetchall()",
    ),
    "duckdb parameter": (
        "d",
        save_parts,
        "duckdb",
        "duckdb.execute('from read_parquet(?)', [PATH + '/*']).fetchall()",
    ),
    "duckdb comment": ("dat", CSV, "duckdb", f"duckdb.sql({COMMENTED}).fetchall()"),
    "duckdb function": (
        "csv",
        CSV,
        "duckdb",
        "duckdb.table_function('read_csv', [PATH]).fetchall()",
    ),
    "polars SQL": ("csv", CSV, "polars", f"polars.sql({COMMENTED}).collect().rows()"),
    "duckdb read_csv": ("csv", CSV, "duckdb", "duckdb.read_csv(PATH).fetchall()"),
    "duckdb database": ("db", save_rows("duckdb"), "duckdb", "rows(duckdb.connect(PATH))"),
    "lxml": ("xml", XML, "lxml.etree", "lxml.etree.parse(PATH).getroot().text"),
    "lxml URI": (
        "a b.xml",
        XML,
        "lxml.etree",
        "lxml.etree.parse(Path(PATH).resolve().as_uri()).getroot().text",
    ),
    "lxml iterparse": ("xml", XML, "lxml.etree", "[e.text for _, e in lxml.etree.iterparse(PATH)]"),
    "lxml tree": ("xml", XML, "lxml.etree", "lxml.etree.ElementTree(file=PATH).getroot().text"),
    "lxml HTML": ("html", XML, "lxml.html", "lxml.html.parse(PATH).getroot().text_content()"),
    "lxml objectify": ("xml", XML, "lxml.objectify", "lxml.objectify.parse(PATH).getroot().text"),
    "lxml DTD": (
        "dtd",
        binary(b"<!ELEMENT a%s EMPTY>".__mod__),
        "lxml.etree",
        "lxml.etree.DTD(PATH).elements()[0].name",
    ),
    "h5py": ("h5", save_hdf, "h5py", "using(h5py.File(PATH), lambda f: int(f['x'][()]))"),
    "safetensors": (
        "st",
        save_tensor,
        "safetensors.numpy",
        "safetensors.numpy.load_file(PATH)['x'].tolist()",
    ),
    "safe_open": (
        "st",
        save_tensor,
        "safetensors",
        "safetensors.safe_open(PATH, 'np').get_tensor('x').tolist()",
    ),
}


@pytest.mark.parametrize("way", ["argument", "literal", "computed"])
@pytest.mark.parametrize("reader", READERS)
def test_it_agrees_with_the_plain_function(follows, reader, way):
    suffix, save, modules, expression = READERS[reader]
    names = globals().copy()
    for module in modules.split():
        pytest.importorskip(module)
        top = module.partition(".")[0]
        names[top] = lib(top)
    path = f"data-7.{suffix}"
    spelling = {
        "argument": "given",
        "literal": repr(path),
        "computed": f"f'data-{{given}}.{suffix}'",
    }
    function = eval(f"lambda given: {expression.replace('PATH', spelling[way])}", names)
    save(path, 0)
    # The first edit comes in the same tick, and the second once the file has settled.
    edits = (lambda: save(path, 1), lambda: save(path, 2))
    follows(function, *edits, args=[path if way == "argument" else 7])


WRITERS = {
    "pandas": "pandas.DataFrame({'x': [1]}).to_parquet(out)",
    "pyarrow.parquet": "pyarrow.parquet.write_table(pyarrow.table({'x': [1]}), out)",
    "pyarrow.csv": "pyarrow.csv.write_csv(pyarrow.table({'x': [1]}), out)",
    "pyarrow.feather": "pyarrow.feather.write_feather(pyarrow.table({'x': [1]}), out)",
    "polars": "polars.DataFrame({'x': [1]}).write_parquet(out)",
    "duckdb": """duckdb.sql(f"copy (select 1) to '{out}'") and None""",
    "logging": "logging.FileHandler(out).close()",
    "h5py": "h5py.File(out, 'w').close()",
    "shutil": "shutil.copy2('input', out) and None",
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("module", WRITERS)
def test_an_output_is_no_input(follows, module):
    pytest.importorskip(module)
    names = {"Path": Path, (top := module.partition(".")[0]): lib(top)}
    write("input", "1"), write("out.csv", "")
    function = eval(f"lambda out: ({WRITERS[module]}, Path('input').read_text())", names)
    load = follows(function, lambda: write("input", "2"), args=["out.csv"])
    misses = load.cache_info().misses
    write("out.csv", "another's"), load("out.csv")
    assert load.cache_info().misses == misses


def test_other_text_in_a_query_is_no_path(clock, no_old_sites):
    duckdb = pytest.importorskip("duckdb")

    @cached_by_file()
    def load():
        duckdb.execute("select ?, ?, 'a' similar to 'input'", ["hunter2.db", "**a** and/or"])
        return Path("input").read_text()

    write("input", "1"), load(), load()
    assert ([Path(each.path).name for each in site_of(load).paths], loads(load)) == (["input"], 1)
