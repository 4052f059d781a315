"""Knows the files that people give for a table and that are none, and says what to do instead."""

import re

from shardmill.errors import DataError
from shardmill.tables.text import TableFile, roughly_text

_TO_CSV = "Make a CSV of it, with one row for each image: its path and its label."
_TO_ARRAYS = "Save its arrays with numpy.savez or its table as CSV, and give that file."
_TO_PARQUET = "Save the table as Parquet or CSV, and give that file."
_UNPACK = "Unpack it, and give the table or folder in it."
_NAME_TAR = "Give it, or the glob, a name that ends in .tar."
_UNPACK_OR_NAME = f"{_UNPACK} If it is a tar, a name that ends in .tar will do."
_DOWNLOAD = "If a download left it in place of the table, download the table again."
_VOC = "Give the folder that holds it and its images, with --preset detection."
_FOLDER = "Give a folder of images, or a table that names them."

# A pattern for the first bytes, what the file then is, and the fix. The first that fits is taken.
_BINARY = (
    (rb"PK\x03\x04.{26}[^/]*/data\.pkl", "a PyTorch file", _TO_ARRAYS),
    (rb"PK\x03\x04.{26}[\w .-]+\.npy", "a NumPy archive", "Give it a name that ends in .npz."),
    (rb"PK\x03\x04.{26}Index/", "an Apple Numbers document", "Export it as .xlsx or CSV."),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", "Give it a name that ends in .zip."),
    (rb".{257}ustar[\0 ]", "a tar archive", _NAME_TAR),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"BZh[1-9]1AY&SY", "compressed with bzip2", _UNPACK_OR_NAME),
    (rb"\xfd7zXZ\0", "compressed with xz", _UNPACK_OR_NAME),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", _UNPACK),
    (rb"PAR1\x15", "a gzipped Parquet file", _UNPACK),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB .mat file", _TO_ARRAYS),
    (rb"\x89HDF\r\n", "an HDF5 file", _TO_ARRAYS),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", _TO_ARRAYS),
    (rb"\0\0[\x08-\x0e][\x01-\x04]\0", "an IDX file, as MNIST's are", _TO_ARRAYS),
    (rb"\x93NUMPY", "a NumPy array", "Give it a name that ends in .npy."),
    (
        rb"\x80[\x02-\x05]|\([dl]p[01]\n|c(copy_reg|numpy\.|pandas\.)[\w.]*\n_?\w+\n",
        "a Python pickle, which could only be read by running the code in it",
        _TO_ARRAYS,
    ),
    (rb"ARROW1\0|FEA1\0|\xff{4}..\0\0\x10\0", "an Arrow or Feather file", _TO_PARQUET),
    (rb"Obj\x01", "an Avro file", _TO_PARQUET),
    (rb"SQLite format 3\0", "an SQLite database", _TO_PARQUET),
    (rb"(RDX[23]\n)?X\n\0\0\0", "an R data file", _TO_PARQUET),
    (
        rb"..[\0-\x7f]\0{5}.{4}\n",
        "a TFRecord file",
        "It cannot be read as a table. If you gave it as SOURCE, it is damaged.",
    ),
    (rb"%PDF-\d", "a PDF document", _TO_CSV),
    (rb".{128}DICM.\0", "a DICOM file", "Give a function that reads it, with --decoder."),
    (rb"\x89PNG\r\n|\xff\xd8\xff|II\*\0|MM\0\*", "an image without its extension", "Rename it."),
    (rb"\0\0..ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", "a video", f"Save its frames. {_FOLDER}"),
)
_TEXT = (
    (
        rb"version https://git-lfs\.",
        "a Git LFS pointer, and not the file that it stands for",
        "Fetch that with git lfs pull.",
    ),
    (
        rb"[./]*(git/)?annex/objects/\S+\s*\Z",
        "a git-annex pointer, and not the file that it stands for",
        "Fetch that with git annex get.",
    ),
    (rb"(?i)(<[?!].*?>\s*)?<(!doctype html|html[\s>]|head>|table[\s>])", "an HTML page", _DOWNLOAD),
    (rb"(<\?xml.*?>\s*)?<Error>", "a server's error message, in XML", _DOWNLOAD),
    (rb"(?i)(40\d:? |entry )?(not found|forbidden)\s*\Z", "a server's error message", _DOWNLOAD),
    (rb"(<\?xml.*?>\s*)?<annotation[\s>]", "a Pascal VOC annotation, in XML", _VOC),
    (rb"<\?xml[^>]*>\s*<|<[\w:!-]+[^<>]*>\s*<.*(</|/>)", "an XML document", _TO_CSV),
    (rb"\{\\rtf1", "a rich text document", "Save it as plain text."),
    (rb"```", "wrapped in a Markdown code fence", "Remove the lines that start with ```."),
)
# Without its name, YAML is hard to tell from a list.
_YAML_NAME = re.compile(r"\.(ya?ml|dvc)(\.gz)?$", re.IGNORECASE)
_YAML_LINE = re.compile(rb"^(- )?[^\s#{\[][^\n,]*:(\s|$)|^- |^---", re.MULTILINE)


def refuse_other_formats(file: TableFile) -> None:
    text = roughly_text(file.opening)
    for start, signatures in ((file.opening, _BINARY), (text, _TEXT)):
        for pattern, kind, fix in signatures:
            if re.match(pattern, start, re.DOTALL):
                raise DataError(f"{file.location} is {kind}. {fix}")
    if _YAML_NAME.search(file.location) and _YAML_LINE.search(text):
        raise DataError(
            f"{file.location} is a YAML file, which is not read as a table. {_FOLDER} "
            "If it is YOLO's data.yaml, give --preset detection; if a spec, give it with --spec."
        )
