from filelock import FileLock

from fedmm.encoders import cache


def test_a_run_says_when_it_waits_for_another_to_fill_the_cache(tmp_path, monkeypatch):
    features, said = cache.FeatureCache(tmp_path, {}), []
    other = FileLock(features.folder / ".lock")
    monkeypatch.setattr(cache, "say", lambda line: (said.append(line), other.release()))
    with features.lock():
        assert not said
    other.acquire()
    with features.lock():
        assert "Waiting for another run" in said[0]
