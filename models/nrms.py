"""NRMS: news recommendation with multi-head self-attention (Wu et al., EMNLP 2019)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules import DataError, MindBatch, News
from datamodules.core.errors import require_at_least
from models._shared.attention import AttentiveEncoder
from models._shared.pretrained import build_encoder
from models._shared.tasks.news import NewsTask
from models._shared.text_encoders import PretrainedEncoder, WordEncoder


class NRMS(NewsTask):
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
        encoder_config: Filled in by the model, so that its checkpoints need no encoder files. Leave it unset.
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
        encoder_config: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        # A checkpoint that holds a Path cannot be loaded with weights_only.
        glove = None if glove is None else str(glove)
        encoder = None if encoder is None else str(encoder)
        predictions = str(predictions)
        self.save_hyperparameters()

        require_at_least(1, embedding=embedding, heads=heads, head_width=head_width, query=query)
        if glove and encoder:
            raise DataError("glove and encoder exclude each other: an encoder has its own embeddings.")
        # A field of labels, such as category, has the number of its values in `sizes`.
        label_fields = [field for field in sizes["fields"] if field in sizes]
        self.text_fields = [field for field in sizes["fields"] if field not in sizes]
        self.extra_histories = list(sizes["histories"])
        if sizes["random_articles"] and not self.text_fields:
            raise DataError("The auxiliary loss of random_articles needs a text field, such as title.")

        width = heads * head_width
        self.text: nn.Module
        if encoder:
            model, self.hparams["encoder_config"] = build_encoder(encoder, sizes["tokenizer"], encoder_config)
            self.text = PretrainedEncoder(model, width=width, query=query)
        else:
            self.text = WordEncoder(
                vocabulary=sizes["vocabulary"],
                embedding=embedding,
                heads=heads,
                head_width=head_width,
                query=query,
                dropout=dropout,
            )
        if not self.text_fields and not self.extra_histories:
            self.text.requires_grad_(False)  # DDP would wait for its gradients

        label_tables = {field: torch.randn(sizes[field], width) * 0.1 for field in label_fields}
        self.labels = nn.ParameterDict(label_tables)
        self.users = nn.ModuleDict()
        for history in ["clicks", *self.extra_histories]:
            self.users[history] = AttentiveEncoder(width, heads=heads, head_width=head_width, query=query)
        self.any_user = nn.Parameter(torch.zeros(width))  # all that is known of a user with no history
        self.categories = nn.Linear(width, sizes["category"]) if sizes["random_articles"] else None

    def word_embeddings(self) -> Tensor:
        return self.text.get_parameter("embedding")

    def encode_news(self, news: News) -> Tensor:
        """[N, width]"""
        return self._encode_texts(news) + self._encode_labels(news)

    def score(self, batch: MindBatch, vectors: Tensor) -> Tensor:
        """Scores [B, C], from the vectors [N, width] of `batch.news`. Padding gets -inf."""
        users = self.any_user + self.users["clicks"](vectors, batch.history, batch.history_mask)
        for history in self.extra_histories:
            users = users + self._encode_extra_history(batch, history)

        rows, columns = batch.candidate_mask.nonzero(as_tuple=True)
        user_vectors = F.embedding(rows, users)
        candidate_vectors = F.embedding(batch.candidates[rows, columns], vectors)
        real_scores = (user_vectors * candidate_vectors).sum(dim=1)
        scores = real_scores.new_full(batch.candidates.shape, -torch.inf)
        return scores.index_put((rows, columns), real_scores)

    def training_outputs(self, batch: MindBatch) -> tuple[Tensor, Tensor | None]:
        """Scores [B, C], and the random articles' category logits, which come from their text alone."""
        text_vectors = self._encode_texts(batch.news)
        scores = self.score(batch, text_vectors + self._encode_labels(batch.news))
        if self.categories is None or batch.random_articles is None:
            return scores, None
        random_vectors = F.embedding(batch.random_articles.flatten(), text_vectors)
        return scores, self.categories(random_vectors)

    def _encode_texts(self, news: News) -> Any:
        """The sum over the text fields, [N, width], or 0 if there are none."""
        total = 0
        for field in self.text_fields:
            tokens = getattr(news, field)
            mask = getattr(news, f"{field}_mask")
            total = total + self.text(tokens, mask)
        return total

    def _encode_labels(self, news: News) -> Any:
        """The sum over the label fields, [N, width], or 0 if there are none."""
        total = 0
        for field, table in self.labels.items():
            ids = getattr(news, field)
            is_known = ids > 0  # id 0 is never trained, so it adds nothing
            total = total + F.embedding(ids, table) * is_known[:, None]
        return total

    def _encode_extra_history(self, batch: MindBatch, history: str) -> Tensor:
        """[B, width], from the history's tokens [B, entries, length]."""
        tokens = getattr(batch, history)
        mask = getattr(batch, f"{history}_mask")
        entry_vectors = self.text(tokens.flatten(0, 1), mask.flatten(0, 1))
        entry_ids = torch.arange(len(entry_vectors), device=tokens.device).view(tokens.shape[:2])
        return self.users[history](entry_vectors, entry_ids, mask.any(dim=2))
