"""The paper's Join-Coreset: build the join, then choose from it as from a single table.

Of a large join, only a uniform sample is built.
"""

from functools import cached_property

from daml_sql.coresets.recon import Recon


class JoinCoreset(Recon):
    sample_rows = 200_000

    @cached_property
    def whole(self) -> None:
        return None
