"""Examples: their items, the blocks that are computed on, their strata and their source."""

from confgen.core.data.blocks import Block, blocks, first_copies, gather, repeats, scan
from confgen.core.data.columns import Array
from confgen.core.data.provenance import ColumnNames, Provenance
from confgen.core.data.record import BLANK_RECORD, TaskRecord
from confgen.core.data.samples import POLICY_COLUMNS, Column, Samples, key_text
from confgen.core.data.strata import Strata, codes, random_part
