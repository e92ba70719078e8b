"""Reads lists of variants and regions, as catalogues and papers publish them.

`rows` splits the file into cells, `columns` finds those that hold sites, `cells` parses them, `build_inference` and
`hapmap3` identify and convert their build, and `reader` runs these steps and accounts for every row.
"""

from gwasprio_dask.formats.variant_lists.reader import ListEntry, VariantList, describe_rejections, read_variant_list

__all__ = ["ListEntry", "VariantList", "describe_rejections", "read_variant_list"]
