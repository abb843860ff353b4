from ._audit import audit_labels as audit_labels
from ._classifier import MeanEmbeddingClassifier as MeanEmbeddingClassifier
from ._embeddings import ClassEmbeddings as ClassEmbeddings
from ._first_opinion import class_logits as class_logits
from ._readings import group_recovery as group_recovery
from ._readings import noise_floor as noise_floor
from ._separability import separability as separability
from ._shift import shift as shift
