"""NRMS: news recommendation with multi-head self-attention (Wu et al., EMNLP 2019)."""

import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MetricCollection

from datamodules import DataError, MindBatch, News
from datamodules.core.console import say
from datamodules.core.errors import require_at_least
from datamodules.core.runtime.predictions import prediction_file
from models._shared.attention import AttentiveEncoder
from models._shared.base import ReferenceModel
from models._shared.text_encoders import PretrainedEncoder, WordEncoder, read_glove
from models.ranking_metrics import ImpressionAUC, ImpressionMRR, ImpressionNDCG, ranks


class NRMS(ReferenceModel):
    """Scores a candidate by the dot product of its vector with the user's.

    An article's vector is the sum of its fields' vectors. A user's vector attends over the articles in the
    history, plus one such vector for each extra history.

    Args:
        sizes: `MindDataModule.sizes`.
        embedding: The width of word embeddings.
        heads: The number of attention heads.
        head_width: The width of each head.
        query: The width of additive attention's query.
        dropout: On word embeddings and on their self-attention's output.
        lr: Adam's learning rate.
        glove: A GloVe-format file that the word embeddings start from.
        encoder: A Hugging Face name or folder, to encode texts with. The data needs the same tokenizer.
        auxiliary_weight: The weight of the loss for telling random articles' categories from their text.
        predictions: The file that predict writes, under the Trainer's default_root_dir.
    """

    def __init__(
        self,
        sizes: dict[str, Any],
        embedding: int = 300,
        heads: int = 16,
        head_width: int = 16,
        query: int = 200,
        dropout: float = 0.2,
        lr: float = 3e-4,
        glove: str | None = None,
        encoder: str | None = None,
        auxiliary_weight: float = 0.2,
        predictions: str = "prediction.zip",
    ) -> None:
        super().__init__()
        glove, encoder = (None if path is None else str(path) for path in (glove, encoder))
        predictions = str(predictions)
        self.save_hyperparameters()
        require_at_least(1, embedding=embedding, heads=heads, head_width=head_width, query=query)
        if glove and encoder:
            raise DataError("glove and encoder exclude each other: an encoder has its own embeddings.")
        self.text_fields = [field for field in sizes["fields"] if field not in sizes]
        if sizes["random_articles"] and not self.text_fields:
            raise DataError("The auxiliary loss of random_articles needs a text field, such as title.")
        width = heads * head_width
        self.text: nn.Module = (
            PretrainedEncoder(encoder, sizes["tokenizer"], width, query)
            if encoder
            else WordEncoder(sizes["vocabulary"], embedding, heads, head_width, query, dropout)
        )
        if not self.text_fields and not sizes["histories"]:
            self.text.requires_grad_(False)  # DDP would wait for its gradients
        self.labels = nn.ParameterDict(
            {field: torch.randn(sizes[field], width) * 0.1 for field in sizes["fields"] if field in sizes}
        )
        self.users = nn.ModuleDict(
            {
                kind: AttentiveEncoder(width, heads, head_width, query)
                for kind in ("clicks", *sizes["histories"])
            }
        )
        self.any_user = nn.Parameter(torch.zeros(width))  # all that is known of a user with no history
        self.categories = nn.Linear(width, sizes["category"]) if sizes["random_articles"] else None
        self.register_buffer("glove_loaded", torch.tensor(False))

        metrics = {
            "auc": ImpressionAUC(),
            "mrr": ImpressionMRR(),
            "ndcg@5": ImpressionNDCG(5),
            "ndcg@10": ImpressionNDCG(10),
        }
        self.val_metrics = MetricCollection(dict(metrics), prefix="val/", compute_groups=False)
        self.test_metrics = self.val_metrics.clone(prefix="test/")
        self._articles = ArticleCache()

    def forward(self, batch: MindBatch) -> Tensor:
        """Scores [B, C]. Padding gets -inf."""
        return self.score(batch, self.encode_news(batch.news))

    def encode_news(self, news: News) -> Tensor:
        """[N, width]"""
        return self._encode_texts(news) + self._encode_labels(news)

    def score(self, batch: MindBatch, vectors: Tensor) -> Tensor:
        """Scores [B, C], from the vectors of `batch.news`."""
        users = self.any_user + self.users["clicks"](vectors, batch.history, batch.history_mask)
        for kind in list(self.users)[1:]:
            users = users + self._encode_extra(kind, getattr(batch, kind), getattr(batch, f"{kind}_mask"))
        rows, columns = batch.candidate_mask.nonzero(as_tuple=True)
        real = (F.embedding(rows, users) * F.embedding(batch.candidates[rows, columns], vectors)).sum(1)
        return real.new_full(batch.candidates.shape, -torch.inf).index_put((rows, columns), real)

    def _encode_texts(self, news: News) -> Any:
        return sum(
            self.text(getattr(news, field), getattr(news, f"{field}_mask")) for field in self.text_fields
        )

    def _encode_labels(self, news: News) -> Any:
        # Id 0 is never trained, so it adds nothing.
        ids = {field: getattr(news, field) for field in self.labels}
        return sum(
            F.embedding(ids[field], table) * (ids[field] > 0)[:, None] for field, table in self.labels.items()
        )

    def _encode_extra(self, kind: str, tokens: Tensor, mask: Tensor) -> Tensor:
        entries = self.text(tokens.flatten(0, 1), mask.flatten(0, 1))
        places = torch.arange(len(entries), device=entries.device).view(tokens.shape[:2])
        return self.users[kind](entries, places, mask.any(2))

    def training_step(self, batch: MindBatch) -> Tensor:
        texts = self._encode_texts(batch.news)
        scores = self.score(batch, texts + self._encode_labels(batch.news))
        loss = -scores.log_softmax(1)[:, 0].mean()
        if self.categories and batch.random_articles is not None and batch.random_category is not None:
            guesses = self.categories(F.embedding(batch.random_articles.flatten(), texts))
            auxiliary = F.cross_entropy(guesses, batch.random_category.flatten())
            self.log("train/auxiliary_loss", auxiliary, batch_size=len(scores))
            loss = loss + self.hparams["auxiliary_weight"] * auxiliary
        self.log("train/loss", loss, batch_size=len(scores), prog_bar=True)
        return loss

    def validation_step(self, batch: MindBatch) -> None:
        self._evaluate(batch, self.val_metrics)

    def test_step(self, batch: MindBatch) -> None:
        self._evaluate(batch, self.test_metrics)

    def _evaluate(self, batch: MindBatch, metrics: MetricCollection) -> None:
        metrics.update(self.cached_scores(batch), batch.labels, batch.candidate_mask)
        for name, metric in metrics.items():
            self.log(name, metric, batch_size=len(batch.example_id), prog_bar=name.endswith("auc"))

    def cached_scores(self, batch: MindBatch) -> Tensor:
        """Like `forward` in eval mode, but each article is encoded once until the mode is set again."""
        return self.score(batch, self._articles.vectors(batch.news, self.encode_news))

    def train(self, mode: bool = True) -> "NRMS":
        self._articles = ArticleCache()
        return super().train(mode)

    def predict_step(self, batch: MindBatch) -> Tensor:
        scores, mask = self.cached_scores(batch), batch.candidate_mask
        offsets = F.pad(mask.sum(1).cumsum(0), (1, 0)).int().cpu().numpy()
        rows = pa.ListArray.from_arrays(offsets, ranks(scores, mask)[mask].int().cpu().numpy())
        self._predictions.add(batch.example_id, impression=batch.impression, ranks=rows)
        return scores

    def on_predict_end(self) -> None:
        if (table := self._predictions.collect(self.trainer)) is None:
            return
        with (
            prediction_file(self.trainer, self.hparams["predictions"]) as path,
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("prediction.txt", "w") as file,
        ):
            for block in table.to_batches(1 << 16):
                lists = pc.binary_join(block["ranks"].cast(pa.list_(pa.string())), ",")
                lines = pc.binary_join_element_wise(
                    block["impression"].cast(pa.string()), " [", lists, "]\n", ""
                )
                file.write("".join(lines.to_pylist()).encode())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trained_with = checkpoint.get("hyper_parameters", {}).get("glove")
        if self.hparams["glove"] not in (None, trained_with):
            raise DataError(
                f"glove only starts a new model. The checkpoint began with glove={trained_with!r}."
            )

    def on_fit_start(self) -> None:
        if self.hparams["glove"] and not self.glove_loaded:
            if not hasattr(self._data, "vocabulary"):
                raise DataError("glove needs the words: pass datamodule= to fit, or call load_glove first.")
            self.load_glove(self.hparams["glove"], self._data.vocabulary())

    def load_glove(self, path: str, words: Sequence[str]) -> None:
        """Start the embeddings of `words`, which is `dm.vocabulary()`, from a GloVe-format file."""
        table = self.text.get_parameter("embedding").data
        vectors = read_glove(path, words, table.shape[1])
        table[list(vectors)] = table.new_tensor(list(vectors.values()))
        self.get_buffer("glove_loaded").fill_(True)
        say(f"{path} has vectors for {len(vectors):,} of the {len(words):,} words.")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.hparams["lr"], fused=True)


class ArticleCache:
    """The vectors of the articles met so far. A short evaluation, or one rank, encodes only its own."""

    def __init__(self) -> None:
        self.known = torch.zeros(0, dtype=torch.bool)
        self.table = torch.zeros(0, 0)

    @torch.no_grad()
    def vectors(self, news: News, encode: Callable[[News], Tensor]) -> Tensor:
        needed = int(news.id.max()) + 1
        growth = max(needed, 2 * len(self.known)) - len(self.known) if needed > len(self.known) else 0
        if growth:
            self.known = F.pad(self.known.to(news.id.device), (0, growth))
        new = (~self.known[news.id]).nonzero()[:, 0]
        if len(new):
            encoded = encode(news.select(new))
            if growth:
                self.table = F.pad(
                    self.table.to(encoded), (0, encoded.shape[1] - self.table.shape[1], 0, growth)
                )
            self.table[news.id[new]], self.known[news.id[new]] = encoded, True
        return F.embedding(news.id, self.table)
