"""News recommendation on MIND: rank the candidates of each impression."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import MetricCollection

from datamodules import DataError, MindBatch, News
from datamodules.core.console import say
from models._shared.base import ReferenceModel
from models._shared.glove import read_glove
from models.ranking_metrics import ImpressionAUC, ImpressionMRR, ImpressionNDCG, ranks


class NewsTask(ReferenceModel):
    """Trains a model to pick the click among its negatives, and logs MIND's official metrics.

    A model supplies `encode_news` and `score`. One with the hyperparameter `glove` also supplies
    `word_embeddings`.
    """

    glove_loaded: Tensor
    """Saved with the weights, so that a restored model neither needs the file nor starts from it again."""

    def __init__(self) -> None:
        super().__init__()
        metrics: dict[str, Any] = {
            "auc": ImpressionAUC(),
            "mrr": ImpressionMRR(),
            "ndcg@5": ImpressionNDCG(5),
            "ndcg@10": ImpressionNDCG(10),
        }
        self.val_metrics = MetricCollection(metrics, prefix="val/", compute_groups=False)
        self.test_metrics = self.val_metrics.clone(prefix="test/")
        self.register_buffer("glove_loaded", torch.tensor(False))
        self._articles = ArticleCache()

    def encode_news(self, news: News) -> Tensor:
        """One vector for each article, [N, width]."""
        raise NotImplementedError

    def score(self, batch: MindBatch, vectors: Tensor) -> Tensor:
        """Scores [B, C], from the vectors [N, width] of `batch.news`. Padding gets -inf."""
        raise NotImplementedError

    def word_embeddings(self) -> Tensor:
        """The table [vocabulary, embedding] that GloVe's vectors go into."""
        raise NotImplementedError

    def training_outputs(self, batch: MindBatch) -> tuple[Tensor, Tensor | None]:
        """Scores [B, C], and logits [B * random_articles, categories] for the auxiliary loss or None.

        A model that gives such logits has the hyperparameter `auxiliary_weight`.
        """
        return self(batch), None

    def forward(self, batch: MindBatch) -> Tensor:
        """Scores [B, C]. Padding gets -inf."""
        return self.score(batch, self.encode_news(batch.news))

    def cached_scores(self, batch: MindBatch) -> Tensor:
        """Like `forward` in eval mode, but each article is encoded once until the mode is set again."""
        vectors = self._articles.vectors(batch.news, self.encode_news)
        return self.score(batch, vectors)

    def train(self, mode: bool = True) -> Self:
        self._articles = ArticleCache()
        return super().train(mode)

    def training_step(self, batch: MindBatch) -> Tensor:
        scores, category_logits = self.training_outputs(batch)
        click_log_probabilities = scores.log_softmax(dim=1)[:, 0]  # the click is the first candidate
        loss = -click_log_probabilities.mean()
        if category_logits is not None and batch.random_category is not None:
            auxiliary_loss = F.cross_entropy(category_logits, batch.random_category.flatten())
            self.log("train/auxiliary_loss", auxiliary_loss, batch_size=len(scores))
            loss = loss + self.hparams["auxiliary_weight"] * auxiliary_loss
        self.log("train/loss", loss, batch_size=len(scores), prog_bar=True)
        return loss

    def validation_step(self, batch: MindBatch) -> None:
        self._evaluate(batch, self.val_metrics)

    def test_step(self, batch: MindBatch) -> None:
        self._evaluate(batch, self.test_metrics)

    def _evaluate(self, batch: MindBatch, metrics: MetricCollection) -> None:
        scores = self.cached_scores(batch)
        metrics.update(scores, batch.labels, batch.candidate_mask)
        for name, metric in metrics.items():
            self.log(name, metric, batch_size=len(scores), prog_bar=name.endswith("auc"))

    def predict_step(self, batch: MindBatch) -> Tensor:
        """Scores [B, C]. Padding gets -inf."""
        return self.cached_scores(batch)

    def prediction_columns(self, batch: MindBatch, output: Tensor) -> dict[str, Any]:
        """Each impression's id, and the list of its candidates' ranks."""
        mask = batch.candidate_mask
        real_ranks = ranks(output, mask)[mask]
        row_ends = mask.sum(dim=1).cumsum(dim=0)
        offsets = F.pad(row_ends, (1, 0))
        rank_lists = pa.ListArray.from_arrays(offsets.int().cpu().numpy(), real_ranks.int().cpu().numpy())
        return {"impression": batch.impression, "ranks": rank_lists}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.hparams["lr"], fused=self.may_fuse_optimizer)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        trained_with = checkpoint.get("hyper_parameters", {}).get("glove")
        if self.hparams.get("glove") not in (None, trained_with):
            raise DataError(
                f"glove only starts a new model. The checkpoint began with glove={trained_with!r}."
            )

    def on_fit_start(self) -> None:
        if self.hparams.get("glove") and not self.glove_loaded:
            if not hasattr(self._datamodule, "vocabulary"):
                raise DataError("glove needs the words: pass datamodule= to fit, or call load_glove first.")
            self.load_glove(self.hparams["glove"], self._datamodule.vocabulary())

    def load_glove(self, path: str, words: Sequence[str]) -> None:
        """Start the embeddings of `words`, which is `dm.vocabulary()`, from a GloVe-format file."""
        table = self.word_embeddings().data
        vectors = read_glove(path, words, width=table.shape[1])
        word_ids = list(vectors)
        table[word_ids] = table.new_tensor(list(vectors.values()))
        self.glove_loaded.fill_(True)
        say(f"{path} has vectors for {len(vectors):,} of the {len(words):,} words.")


class ArticleCache:
    """The vectors of the articles met so far. A short evaluation, or one rank, encodes only its own."""

    def __init__(self) -> None:
        self.known = torch.zeros(0, dtype=torch.bool)
        self.table = torch.zeros(0, 0)

    @torch.no_grad()
    def vectors(self, news: News, encode: Callable[[News], Tensor]) -> Tensor:
        """[N, width]. `encode` gets only the articles that are new."""
        needed = int(news.id.max()) + 1
        if needed > len(self.known):
            capacity = max(needed, 2 * len(self.known))
            self.known = _grown(self.known, capacity, like=news.id.new_zeros(0, dtype=torch.bool))

        is_new = ~self.known[news.id]
        new_rows = is_new.nonzero()[:, 0]
        if len(new_rows):
            encoded = encode(news.select(new_rows))
            if len(self.table) < len(self.known):
                self.table = _grown(self.table, len(self.known), like=encoded)
            new_ids = news.id[new_rows]
            self.table[new_ids] = encoded
            self.known[new_ids] = True
        return F.embedding(news.id, self.table)


def _grown(table: Tensor, rows: int, like: Tensor) -> Tensor:
    """`table` followed by zeros up to `rows`, with the device, dtype and row shape of `like`."""
    grown = like.new_zeros(rows, *like.shape[1:])
    if len(table):
        grown[: len(table)] = table
    return grown
