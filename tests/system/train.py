"""Plain PyTorch, which knows nothing of StokeFS: trains on FOLDER and prints what it saw."""

import hashlib
import json
import sys

import torch
from torchvision import datasets, transforms

torch.manual_seed(0)
torch.set_num_threads(1)
steps = [transforms.Grayscale(), transforms.ToTensor()]
images = datasets.ImageFolder(sys.argv[1], transforms.Compose(steps))
loader = torch.utils.data.DataLoader(images, batch_size=100, shuffle=True, num_workers=2)
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(28 * 28, len(images.classes)))
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)

batches, losses = [], []
for _ in range(2):
    for pixels, labels in loader:
        batches.append(
            hashlib.sha256(pixels.numpy().tobytes() + labels.numpy().tobytes()).hexdigest()
        )
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(pixels), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
print(json.dumps({"classes": images.classes, "batches": batches, "losses": losses}))
