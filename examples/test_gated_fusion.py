from fedmm.testing import MethodContract


class TestGatedFusion(MethodContract):
    methods = ("gated_fusion:GatedFusion", {"name": "gated_fusion:GatedFusion", "local_gate": True})
