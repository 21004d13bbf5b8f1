"""The paper's Coreset-Join: choose from the label's table by its own features, then join the chosen rows.

A chosen row is joined to one of its partners, drawn uniformly, so that the result has at most k rows.
"""

from functools import cached_property

from daml_sql.coresets.recon import Recon, in_unit_range
from daml_sql.rows import Array


class CoresetJoin(Recon):
    @cached_property
    def x(self) -> list[Array]:
        root = self.tables.counts.root
        return [in_unit_range(x if table == root else x[:, :0]) for table, x in enumerate(self.tables.x)]
