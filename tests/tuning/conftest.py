import numpy as np
import pytest


@pytest.fixture
def mock_training(monkeypatch):
    """Return a function that makes each trial's score a function of its settings, evaluated in the worker process."""
    from biozoo.reports import search as report
    from biozoo.tuning import job, scoring, trials

    def set_score_function(compute_score):
        class MockRunner(trials.TrialRunner):
            def _train_and_score(self, trial_id, values):
                settings = self.get_trial_config(trial_id, values).settings
                epochs = values.get("tuner/epochs", settings["epochs"])
                score = compute_score(settings | {"epochs": epochs})
                image_scores = np.arange(50) < 50 * score
                trial_score = scoring.TrialScore(score, image_scores.astype(float), np.ones(50), np.arange(50))
                trial_score.write(self.get_trial_directory(trial_id))
                metrics = {"score": score, "val_accuracy": score, "val_loss": 1 - score}
                return {"status": "finished", **metrics, "best_epoch": 1, "trained_epochs": epochs}

        monkeypatch.setattr(job, "TrialRunner", MockRunner)
        monkeypatch.setattr(report, "_plot_panels", lambda *_: {})  # Plotting takes longer than such a search.

    return set_score_function
