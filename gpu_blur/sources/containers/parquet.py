"""Images in Parquet files, as img2dataset and Hugging Face write them."""

from collections.abc import Iterator
from typing import IO, Any

from gpu_blur import storage
from gpu_blur.sources.containers.base import CreateCopy, DamagedError
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.containers.table import TableContainer
from gpu_blur.sources.containers.table_copy import copy_rows
from gpu_blur.sources.containers.table_images import image_fields
from gpu_blur.sources.containers.table_reader import TableFile, TableReader

_FEW_ROWS, _BATCH_ROWS = 32, 4096
_BATCH_BYTES = 8 * 2**20
_MOST_BATCH_BYTES = 128 * 2**20  # if every row repeats the largest value
_BYTES_PER_INDEX = 16  # A column with no more than this outside its dictionary has only indexes.
_KEY_COLUMNS = ("key", "__key__", "uid")


class ParquetFile(TableFile):
    """Reads a row group in batches of a few megabytes, however large its images are."""

    group_name = "Parquet row group"

    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet as pq

        parquet = pq.ParquetFile(file)
        self.schema, self._metadata = parquet.schema_arrow, parquet.metadata
        self._leaves = [parquet.schema.column(i) for i in range(len(parquet.schema))]
        groups = map(self._metadata.row_group, range(parquet.num_row_groups))
        self.group_rows = [group.num_rows for group in groups]

    def batches(self, file: IO[bytes], group: int, columns: list[str] | None) -> Iterator[Any]:
        """Yield a row group's batches. Repeated values cannot make one much larger than usual."""
        import pyarrow.parquet as pq

        metadata, rows = self._metadata.row_group(group), self.group_rows[group]
        prefixes = tuple(f"{name}." for name in columns or ())
        stored = repeated = 0
        as_dictionary = []
        for number, leaf in enumerate(self._leaves):
            if columns is None or f"{leaf.path}.".startswith(prefixes):
                chunk = metadata.column(number)
                stored += chunk.total_uncompressed_size
                # Even one row of a list can repeat a value without limit, so it stays encoded.
                if columns and leaf.max_repetition_level and _has_only_indexes(chunk):
                    as_dictionary.append(number)
                else:
                    repeated += _largest_repeated_value(chunk) * max(chunk.num_values // rows, 1)
        # The bound is far too high for most files, so tiny batches are kept for the worst case.
        size = max(_BATCH_BYTES // max(repeated, 1), _FEW_ROWS)
        size = min(size, _MOST_BATCH_BYTES // max(repeated, 1))
        if not as_dictionary:  # Each batch has a copy of a dictionary, so those are not split.
            size = min(size, _BATCH_BYTES * rows // max(stored, 1))
        parquet = pq.ParquetFile(
            file,
            metadata=self._metadata,
            read_dictionary=as_dictionary,
            buffer_size=2**20,
            pre_buffer=False,
        )
        size = min(max(size, 1), _BATCH_ROWS)
        yield from parquet.iter_batches(size, [group], columns, use_threads=False)

    def writer(self, out: IO[bytes], schema: Any) -> Any:
        """Return a Parquet writer."""
        import pyarrow.parquet as pq

        return pq.ParquetWriter(out, schema)


def _bytes_outside_dictionary(chunk: Any) -> int:
    dictionary = chunk.data_page_offset - chunk.dictionary_page_offset
    return int(chunk.total_compressed_size - dictionary)


def _has_dictionary(chunk: Any) -> bool:
    return bool(chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page)


def _has_only_indexes(chunk: Any) -> bool:
    most = _BYTES_PER_INDEX * chunk.num_values + 2**14  # Page headers may hold statistics.
    return _has_dictionary(chunk) and _bytes_outside_dictionary(chunk) <= most


def _largest_repeated_value(chunk: Any) -> int:
    """Return a bound for the size of a value that is stored once and used by many rows."""
    if "DELTA_BYTE_ARRAY" not in chunk.encodings and _has_dictionary(chunk):
        return max(int(chunk.total_uncompressed_size) - _bytes_outside_dictionary(chunk), 0)
    can_repeat = any("DICTIONARY" in name or name == "DELTA_BYTE_ARRAY" for name in chunk.encodings)
    return (
        chunk.total_uncompressed_size if can_repeat and chunk.physical_type == "BYTE_ARRAY" else 0
    )


class ParquetContainer(TableContainer):
    """A Parquet file. One with no images may be a list of paths or a table of labels."""

    name = "parquet"
    endings = (".parquet",)
    file_format = ParquetFile

    def holds_images(self, path: str) -> bool | None:
        """Tell whether some column holds images. None means that it is damaged, or is no file."""
        if not storage.is_file(path):
            return None
        try:
            with TableReader(path, ParquetFile) as reader:
                return bool(image_fields(reader))
        except DamagedError:
            return None

    def copy_by_key(self, path: str, kept: MemberFilter, create: CreateCopy) -> list[str]:
        """Copy a table of a tar's samples without the dropped ones, and return what was lost."""
        with TableReader(path, ParquetFile) as reader:
            if not (column := key_column(reader.table.schema.names)):
                return ["it has no `key` column"]

            def images(batch: Any, _: range) -> list[list[int]]:
                return list(map(kept.catalog.with_key, batch.column(column).to_pylist()))

            def decide(batch: Any, rows: range) -> list[bool]:
                # A row with no sample is a failed download, which `annotate` keeps.
                return [
                    any(kept.is_kept[n] for n in own) or kept.adds_scores
                    for own in images(batch, rows)
                ]

            def added(batch: Any, rows: range) -> dict[str, Any]:
                own = images(batch, rows) if rows and kept.adds_scores else []
                return kept.added_columns(own, as_lists=False)

            return copy_rows(reader, decide, added, create)


def key_column(columns: list[str]) -> str | None:
    """Return the column that has a sample's key, in the table beside a tar."""
    return next((name for name in _KEY_COLUMNS if name in columns), None)
