"""The peers' side of each race, run in their own environment. Each imports only its own library."""

import time
from typing import Any

import numpy as np

from experiments.benchmarks.worker import Work

# The seconds that learnergy and virtual adversarial training get to reach their accuracy.
_BUDGET, _VAT_BUDGET = 60, 180


def sklearn_cd(x: np.ndarray, epochs: int) -> Work:
    """Persistent CD, which takes the same five products as CD-1."""
    from sklearn.neural_network import BernoulliRBM

    model = BernoulliRBM(1000, batch_size=100, n_iter=epochs, random_state=0)
    return lambda: {"float32": model.fit(x).components_.dtype.name == "float32"}


def _learnergy(x: np.ndarray, y: np.ndarray, n_hidden: int, objective: str, **settings: Any) -> tuple[Any, Any]:
    import torch
    from learnergy.models.bernoulli import DiscriminativeRBM, HybridDiscriminativeRBM

    torch.manual_seed(0)
    model = (HybridDiscriminativeRBM if objective == "hybrid" else DiscriminativeRBM)(784, n_hidden, 10, **settings)
    return model, torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y).long())


def learnergy(x: np.ndarray, y: np.ndarray, W: np.ndarray, U: np.ndarray, epochs: int, objective: str) -> Work:
    """Its hybrid objective adds a pseudo-likelihood of x, where the poster's has the joint likelihood of x and y."""
    import torch

    model, data = _learnergy(x, y, len(W), objective)
    with torch.no_grad():
        model.W.copy_(torch.from_numpy(W.T))
        model.U.copy_(torch.from_numpy(U.T))
        check = float(model.loss(model.labels_sampling(data[:100][0])[0], data[:100][1]))
    return lambda: {"check": check, "log_loss": model.fit(data, batch_size=100, epochs=epochs)[0]}


def gpytorch(x: np.ndarray, y: np.ndarray, beta: np.ndarray, noise: float, device: str = "cpu") -> Work:
    """With the Cholesky factor, rather than its stochastic approximations."""
    import gpytorch as g
    import torch

    inputs, targets = torch.from_numpy(x).to(device), torch.from_numpy(y).to(device)
    kernel = g.kernels.ScaleKernel(g.kernels.RBFKernel(ard_num_dims=len(beta))).double()
    likelihood = g.likelihoods.GaussianLikelihood().double()
    kernel.base_kernel.lengthscale, kernel.outputscale, likelihood.noise = torch.from_numpy(beta**0.5), 1.0, noise
    kernel, likelihood = kernel.to(device), likelihood.to(device)
    raw = kernel.base_kernel.raw_lengthscale

    def work() -> dict[str, Any]:
        kernel.zero_grad()
        with g.settings.fast_computations(False, False, False):
            value = likelihood(g.distributions.MultivariateNormal(0 * targets, kernel(inputs))).log_prob(targets)
            value.backward()
        slope = (raw.grad / torch.sigmoid(raw)).detach().cpu().numpy()
        return {"check": [value.item(), np.linalg.norm(slope * beta**0.5 / 2)]}

    return work


def _jax_evidence(log_evidence: Any, x: np.ndarray, y: np.ndarray, beta: np.ndarray, noise: float) -> Work:
    import jax

    run = jax.jit(jax.value_and_grad(lambda logs, x, y: log_evidence(*map(jax.numpy.exp, logs), x, y)))
    inputs = jax.device_put(((0.0, np.log(beta), np.log(noise)), x, y))

    def work() -> dict[str, Any]:
        value, gradient = jax.device_get(run(*inputs))
        return {"check": [value, np.linalg.norm(gradient[1])]}

    return work


def tinygp(**problem: Any) -> Work:
    import jax
    from tinygp import GaussianProcess, kernels, transforms

    def log_evidence(alpha: Any, beta: Any, noise: Any, x: Any, y: Any) -> Any:
        kernel = alpha * transforms.Linear(beta**-0.5, kernels.ExpSquared())
        return GaussianProcess(kernel, x, diag=noise).log_probability(y)

    jax.config.update("jax_enable_x64", True)
    return _jax_evidence(log_evidence, **problem)


def gpjax(**problem: Any) -> Work:
    import jax

    jax.config.update("jax_enable_x64", True)
    import gpjax as g

    def log_evidence(alpha: Any, beta: Any, noise: Any, x: Any, y: Any) -> Any:
        prior = g.gps.Prior(mean_function=g.mean_functions.Zero(), kernel=g.kernels.RBF(None, beta**0.5, alpha))
        model = prior * g.likelihoods.Gaussian(obs_stddev=noise**0.5)
        return g.objectives.conjugate_mll(model, g.Dataset(X=x, y=y[:, None]))

    return _jax_evidence(log_evidence, **problem)


def gpy(x: np.ndarray, y: np.ndarray, beta: np.ndarray, noise: float) -> Work:
    import GPy

    kernel = GPy.kern.RBF(len(beta), lengthscale=beta**0.5, ARD=True)
    model = GPy.models.GPRegression(x, y[:, None], kernel, noise_var=noise)

    def work() -> dict[str, Any]:
        kernel.variance = 1.0  # Setting a parameter empties the caches and recomputes evidence and gradient.
        slope = np.array(kernel.lengthscale.gradient)
        return {"check": [model.log_likelihood(), np.linalg.norm(slope * beta**0.5 / 2)]}

    return work


def gpy_ep(K: np.ndarray, y: np.ndarray) -> Work:
    """Parallel updates, to its default tolerance."""
    import GPy

    def work() -> dict[str, Any]:
        ep = GPy.inference.latent_function_inference.EP(parallel_updates=True)
        posterior, value, _ = ep.inference(None, K, GPy.likelihoods.Bernoulli(), (y[:, None] + 1) / 2, K=K.copy())
        return {"check": [value, np.linalg.norm(K @ posterior.woodbury_vector)]}

    return work


def sklearn_gp_fit(x: np.ndarray, y: np.ndarray) -> Work:
    """The same kernel from the same start as ours."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = 1.0 * kernels.RBF(x.var(axis=0).sum() ** 0.5) + kernels.WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, normalize_y=True)
    return lambda: {"log_evidence": model.fit(x, y).log_marginal_likelihood_value_ - len(y) * np.log(y.std())}


def sklearn_svc(x: np.ndarray, y: np.ndarray, x_val: np.ndarray, y_val: np.ndarray) -> Work:
    """Only the fit is timed."""
    from sklearn.svm import SVC

    def work() -> dict[str, Any]:
        began = time.perf_counter()
        model = SVC(C=5, gamma=0.03, cache_size=2000).fit(x, y)
        return {"seconds": time.perf_counter() - began, "validation_error": 1 - model.score(x_val, y_val)}

    return work


def learnergy_to_accuracy(x: np.ndarray, y: np.ndarray, x_val: np.ndarray, y_val: np.ndarray) -> Work:
    """Its DRBM with momentum, for as many epochs as the budget allows. Only the epochs are timed."""
    import torch

    def work() -> dict[str, Any]:
        model, data = _learnergy(x, y, 500, "discriminative", learning_rate=0.2, momentum=0.9)
        seconds, errors = 0.0, []
        while seconds < _BUDGET:
            began = time.perf_counter()
            model.fit(data, batch_size=100, epochs=1)
            seconds += time.perf_counter() - began
            with torch.no_grad():
                errors.append(np.mean(model.labels_sampling(torch.from_numpy(x_val))[1].numpy() != y_val))
        return {"seconds": seconds, "validation_error": min(errors)}

    return work


def gpy_classes(x: np.ndarray, signs: np.ndarray, inducing: int, beta: float) -> Work:
    """A sparse model for each class, with parallel updates. Making one computes its evidence and gradient."""
    import GPy

    def log_evidence(y: np.ndarray) -> float:
        kernel = GPy.kern.RBF(x.shape[1], lengthscale=beta**0.5)
        ep = GPy.inference.latent_function_inference.EPDTC(parallel_updates=True)
        model = GPy.core.SparseGP(x, y[:, None], x[:inducing], kernel, GPy.likelihoods.Bernoulli(), inference_method=ep)
        return float(np.sum(model.log_likelihood()))

    return lambda: {"log_evidence": sum(map(log_evidence, (signs.T + 1) / 2))}


def sklearn_graph(x: np.ndarray) -> Work:
    """As many components, neighbours and eigenvectors as ours. LOBPCG is four times as fast here as its default."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import SpectralEmbedding

    pca = PCA(50, random_state=0)
    embedding = SpectralEmbedding(100, n_neighbors=20, eigen_solver="lobpcg", eigen_tol=1e-3, random_state=0)
    return lambda: {"eigenvectors": embedding.fit_transform(pca.fit_transform(x)).shape[1]}


def torch_student(x: np.ndarray, y: np.ndarray, steps: int) -> Work:
    """The same products as ours: the clean pass serves both the soft labels and the adversarial step."""
    import torch
    from torch import nn

    inputs, teacher = torch.from_numpy(x), (0.01 + 0.9 * torch.eye(10))[torch.from_numpy(y).long()]

    def work() -> dict[str, Any]:
        layers = nn.Linear(x.shape[1], 500), nn.Sigmoid(), nn.Linear(500, 500), nn.Sigmoid(), nn.Linear(500, 10)
        network = nn.Sequential(*layers)
        optimizer = torch.optim.Adam(network.parameters(), 0.002, fused=True)
        for rows in torch.randint(len(x), (steps, 200)):
            scores = network(clean := inputs[rows].requires_grad_())
            t = (teacher[rows] + (scores.detach() / 0.7).softmax(1)) / 2
            (slope,) = torch.autograd.grad(nn.functional.cross_entropy(scores, t), clean)
            moved = (clean + 0.2 * clean.norm(dim=1, keepdim=True) * nn.functional.normalize(slope)).detach()
            optimizer.zero_grad()
            (loss := nn.functional.cross_entropy(network(moved), t)).backward()
            optimizer.step()
        return {"log_loss": loss.item()}

    return work


def torch_vat(
    x: np.ndarray, y: np.ndarray, unlabelled: np.ndarray, x_val: np.ndarray, y_val: np.ndarray, epsilon: float = 8.0
) -> Work:
    """Virtual adversarial training (Miyato et al. 2018) until 2% error, or its budget. Only the steps are timed.

    The loss is the labels' cross-entropy + KL[p(y | u) ‖ p(y | u + r)], for the worst r of length ε by one power step.
    """
    import torch
    from torch import nn
    from torch.nn import functional

    labelled, labels, rows = torch.from_numpy(x), torch.from_numpy(y).long(), torch.from_numpy(unlabelled)

    def layer(inputs: int) -> tuple[Any, ...]:
        return nn.Linear(inputs, 500), nn.BatchNorm1d(500, track_running_stats=False), nn.ReLU()

    def divergence(network: Any, u: Any, p: Any) -> Any:
        return functional.kl_div(network(u).log_softmax(1), p, reduction="batchmean")

    def work() -> dict[str, Any]:
        torch.manual_seed(0)
        network = nn.Sequential(*layer(x.shape[1]), *layer(500), nn.Linear(500, 10))
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        seconds, errors = 0.0, [1.0]
        while seconds < _VAT_BUDGET and errors[-1] > 0.02:
            optimizer.param_groups[0]["lr"] = 0.002 * min(2 - 2 * seconds / _VAT_BUDGET, 1)
            began = time.perf_counter()
            for u in (rows[index] for index in torch.randint(len(rows), (100, 200))):
                with torch.no_grad():
                    p = network(u).softmax(1)
                r = (0.01 * functional.normalize(torch.randn_like(u))).requires_grad_()
                (slope,) = torch.autograd.grad(divergence(network, u + r, p), r)
                worst = u + epsilon * functional.normalize(slope, eps=1e-30)
                optimizer.zero_grad()
                (functional.cross_entropy(network(labelled), labels) + divergence(network, worst, p)).backward()
                optimizer.step()
            seconds += time.perf_counter() - began
            with torch.no_grad():
                errors.append(np.mean(network(torch.from_numpy(x_val)).argmax(1).numpy() != y_val))
        return {"seconds": seconds, "validation_error": min(errors)}

    return work
