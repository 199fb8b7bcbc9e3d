"""The differentiable parts: propagation, encoders, views and losses."""

from twinrec.nn.batch import Batch
from twinrec.nn.contrast import Contrast, Prototypes, Structure, SymmetricContrast
from twinrec.nn.encoders import DMF, GCMC, GCN, LRGCCF, NGCF, Layered, LightGCN, PinSage
from twinrec.nn.graph import Graph
from twinrec.nn.losses import BPR, L2, AlignUniform, Bootstrap, Debiased, Objective, Softmax
from twinrec.nn.network import Encoder, Network, View
from twinrec.nn.pairwise import pairwise_logsumexp
from twinrec.nn.parts import Around, Range
from twinrec.nn.views import EdgeDrop, Layer, Main, NodeDrop, Noise, Table, Twin

__all__ = [
    "BPR",
    "DMF",
    "GCMC",
    "GCN",
    "L2",
    "LRGCCF",
    "NGCF",
    "AlignUniform",
    "Around",
    "Batch",
    "Bootstrap",
    "Contrast",
    "Debiased",
    "EdgeDrop",
    "Encoder",
    "Graph",
    "Layer",
    "Layered",
    "LightGCN",
    "Main",
    "Network",
    "NodeDrop",
    "Noise",
    "Objective",
    "PinSage",
    "Prototypes",
    "Range",
    "Softmax",
    "Structure",
    "SymmetricContrast",
    "Table",
    "Twin",
    "View",
    "pairwise_logsumexp",
]
