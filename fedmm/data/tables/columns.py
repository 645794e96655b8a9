"""Which column of a user's table or hub dataset holds what."""

from pydantic import Field

from fedmm.config.options import Section


class Columns(Section):
    """Null ignores a column. In a table, one that is left at its default may be absent."""

    model_config = Section.model_config | {"coerce_numbers_to_str": True}

    image: str = Field("image", description="Paths, from the data's folder; or a hub dataset's pictures.")
    text: str | None = Field("text", description="A text, or a list of them.")
    label: str = Field("label", description="The class names; or a hub dataset's ClassLabel.")
    client: str | None = Field("client", description="The row's site.")
    split: str | None = Field("split", description="Train, validation or test.")
