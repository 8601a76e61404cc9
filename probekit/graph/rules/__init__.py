"""Edge rules. To add one, write a file beside these and name its class in `EdgeRule`."""

from typing import Annotated

from probekit.config.settings import by_kind

from .chance import Chance
from .cosine import Cosine
from .jaccard import Jaccard

EdgeRule = Annotated[Chance | Cosine | Jaccard, by_kind(Chance, Cosine, Jaccard)]
