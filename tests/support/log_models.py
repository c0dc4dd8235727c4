"""Models of a log that are built by hand, so that what they must answer is known."""

import hashlib
import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rl_entry.policy.graph import DISTRIBUTION, MASK, MASKED
from rl_entry.policy.manifest import FILE_NAME, FORMAT, Manifest


def linear_model(folder, spaces, weights, environment=""):
    """Write a model whose logits, or whose quantities, are its flat inputs times the weights."""
    nodes, inputs, constants = [], [], []

    def node(kind, *sources, name=None, **attributes):
        names = [source if isinstance(source, str) else constant(source) for source in sources]
        nodes.append(helper.make_node(kind, names, [name or f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(array):
        constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(constants)}"))
        return constants[-1].name

    def given(name, kind, shape):
        inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return node("Reshape", node("Cast", name, to=TensorProto.FLOAT), [-1, math.prod(shape)])

    flat = {
        leaf: given(
            leaf.name, TensorProto.FLOAT if leaf.kind == "box" else TensorProto.INT64, leaf.shape
        )
        for leaf in spaces.observation.leaves
    }
    (leaf,), features = spaces.action.leaves, [flat[each] for each in spaces.features.leaves]
    outputs = node("MatMul", node("Concat", *features, axis=1), np.float32(weights))
    if spaces.mask:
        held = [flat[each] for each in spaces.mask_leaves]
        mask = held[0] if held else given(MASK, TensorProto.BOOL, [spaces.action.options])
        outputs = node(
            "Where", node("Cast", mask, to=TensorProto.BOOL), outputs, np.float32(MASKED)
        )
    if leaf.kind == "discrete":
        node("Identity", outputs, name=DISTRIBUTION)
        action = node("Add", node("ArgMax", outputs, axis=1), leaf.starts)
    else:
        node("Concat", outputs, node("Mul", outputs, np.float32(0)), axis=1, name=DISTRIBUTION)
        centre, radius = map(np.float32, leaf.centre_and_radius)
        action = node("Add", node("Mul", outputs, radius), centre)
    node("Reshape", action, [-1, *leaf.shape], name="action")
    ports = [helper.make_empty_tensor_value_info("action")]
    graph = helper.make_model(
        helper.make_graph(nodes, "linear", inputs, ports, constants),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    ).SerializeToString()
    checksum = hashlib.sha256(graph).hexdigest()
    manifest = Manifest(
        format=FORMAT,
        algorithm="PPO",
        environment={
            "id": environment,
            "config": {},
            "max_episode_steps": None,
            "agent_count": None,
        },
        action_repeat=1,
        spaces={"policy": spaces.to_json()},
        policies={"policy": {"file": "policy.onnx", "sha256": checksum, "agents": ["agent"]}},
        iteration=0,
        env_steps=0,
        versions={},
        evaluation={"rewards": "own"},
        exploration={"kind": "stochastic"},
    )
    folder.mkdir(parents=True)
    (folder / "policy.onnx").write_bytes(graph)
    (folder / FILE_NAME).write_text(manifest.model_dump_json())
    return folder
