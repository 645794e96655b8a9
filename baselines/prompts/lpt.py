"""LPT, of the empirical study of federated prompt learning: PromptFL under the study's recipe."""

from fedmm.baselines.prompts.base import STUDY_RECIPE
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.options import Size


class LPT(PromptFL):
    class Options(PromptFL.Options):
        length: Size | None = 16

    optim_defaults = STUDY_RECIPE
    vectorises = True
