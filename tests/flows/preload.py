"""What the fork server does once, so that no command repeats it: the imports, and the digests of the code."""

import functools
import importlib
import pkgutil

import dvc.repo

from owd_core.params import shipped
from owd_flows.workspace import code, parse_yaml

MODULES = """
    tests.flows.forked owd_flows.pipeline owd_flows.tracking.publishing owd_core.detector owd_core.drawing
    mlflow.pyfunc mlflow.store.tracking.sqlalchemy_store mlflow.store.model_registry.sqlalchemy_store
    prefect.flow_engine prefect.task_engine dvc.parsing scmrepo.git.backend.pygit2 scmrepo.git.backend.dulwich
    transformers.models.auto.modeling_auto transformers.models.auto.image_processing_auto
    transformers.models.dinov2.modeling_dinov2 transformers.models.bert.modeling_bert
"""
for name in (*MODULES.split(), *(each.name for each in pkgutil.iter_modules(dvc.repo.__path__, "dvc.repo."))):
    importlib.import_module(name)

code.stage_digest = functools.cache(code.stage_digest)
for stage in parse_yaml(shipped("dvc.yaml").read_bytes())["stages"]:
    code.stage_digest(stage)
