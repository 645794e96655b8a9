"""A site's own run folder: its version of the finished model, scored here on its own test rows."""

from dataclasses import replace
from functools import partial

from fedmm.assembly.participants import RealSites
from fedmm.assembly.parties import explainer_for, scoring_for
from fedmm.assembly.summary import summarise
from fedmm.data.leaks import Note
from fedmm.evaluation.evaluator import Evaluator
from fedmm.federation.messages import Broadcast
from fedmm.federation.state import State
from fedmm.reporting import terminal
from fedmm.reporting.examples import render_examples
from fedmm.reporting.page import render_scores
from fedmm.runs.folder import RunFolder, write_examples
from fedmm.runs.results import Federation
from fedmm.runtimes.network.envelopes import Heading
from fedmm.sites.plan import Plan
from fedmm.sites.site import Site
from fedmm.task import Task


def finish_at_site(
    plan: Plan,
    task: Task,
    site: Site,
    folder: RunFolder,
    federation: Federation,
    heading: Heading,
    final: Broadcast,
) -> None:
    client, setup, config, context = site.client, site.client.setup, plan.config, final.context
    method = setup.training.method
    evaluator = Evaluator(setup.evaluator.inference, setup.evaluator.scenario, plan.class_names, "owner")
    own = replace(
        client, setup=replace(setup, evaluator=evaluator), held_out=replace(client.held_out, size=0)
    )
    scoring = scoring_for(config, task, has_validation_rows=False)
    multiples = {pattern: scale for pattern, (scale, _) in heading.scales.items()}
    record, mistakes = scoring.in_detail(
        partial(own.evaluate, final.tensors, context), multiples, adapts=True
    )

    # A site has no log of the rounds, so this one record stands for them all.
    calibration = {
        pattern: {"scale": scale, "rows": rows} for pattern, (scale, rows) in heading.scales.items()
    }
    is_in_model = client.number in heading.trained or not method.trained()
    record |= {"round": context.round, "clients": [client.number], "diverged": [], "seconds": 0}
    record |= {"communicated_values": 0, "calibration": calibration or None}
    record |= {"rows": {federation.site: len(client.rows)} if is_in_model else None, "absent": []}
    notes = (
        []
        if is_in_model
        else [Note("Warning: this site was too late, or never drawn, so its rows are not in the model.")]
    )

    participants = RealSites(federation, {}, task.encoders, notes)
    results = summarise(config, scoring, method, final.tensors, len(federation.sites), participants, [record])
    results = results.model_copy(update={"validation_selected": None, "best_on_test": None})
    explainer = explainer_for(config, task, method, multiples)
    examples = render_examples(config, site.completed.completion, mistakes, (), None, explainer)
    write_examples(folder.path, examples)
    folder.write_page(render_scores(results, has_examples=examples is not None))
    folder.finish(State(client.version_of(final.tensors)), results)
    terminal.show_results(results, folder.path)
