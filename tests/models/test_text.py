import keras
import numpy as np
import pytest
from data_helpers import NOUNS, VERBS, write_treebank
from helpers import compile_regularized, create_sparse_loss

import kerasreg as kr


def test_window_ranker_scores_windows_with_replaced_center_word():
    ranker = kr.models.window_ranker(kr.models.window_tagger((3, 3), 2, (9, 9, 9)), replacements=2)
    windows = np.random.default_rng(0).integers(9, size=(4, 3, 3))
    scores = np.asarray(ranker(windows))
    assert scores.shape == (4, 3)
    for column in (1, 2):
        corrupted_windows = windows.copy()
        corrupted_windows[:, 1] = windows[column - 1, 1]
        np.testing.assert_allclose(scores[:, column], ranker(corrupted_windows)[:, 0], atol=1e-6)


@pytest.mark.parametrize("is_pretrained", [True, False])
@pytest.mark.slow
def test_ranking_clusters_embeddings_by_context(is_pretrained, tmp_path):
    data = kr.data.load(write_treebank(tmp_path / "a.conllu", 400), labeled=0.01, window=3)
    tagger = kr.models.window_tagger(data.input_shape, data.num_outputs, data.preprocessing.sizes, (8, 1, 1), (8,))
    if is_pretrained:
        ranker = kr.models.window_ranker(tagger, 16)
        ranker.compile(keras.optimizers.Adam(0.02), kr.losses.Ranking())
        ranker.fit(data.unlabeled, np.zeros(len(data.unlabeled)), 64, epochs=5, verbose=0)
    else:
        model = compile_regularized(
            tagger, [kr.WordRanking(hidden=16)], keras.optimizers.Adam(0.02), create_sparse_loss(), False
        )
        model.fit(kr.data.mix(*data.train, data.unlabeled, batch_size=64), epochs=5, verbose=0)
    word_ids = data.preprocessing.windows([NOUNS + VERBS])[:, 1, 0]
    neighbor_indices = kr.data.nearest_neighbors(tagger.get_layer("words").get_weights()[0][word_ids], 3)
    assert np.mean((neighbor_indices < 20) == (np.arange(40) < 20)[:, None]) > 0.95
