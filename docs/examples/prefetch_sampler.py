"""Two epochs of torchvision's ImageFolder, with a plan: prefetch_sampler.py MOUNTPOINT/NAME"""

import sys

from stokefs.torch import PrefetchSampler
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import datasets, transforms

transform = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
images = datasets.ImageFolder(sys.argv[1], transform)
sampler = PrefetchSampler(DistributedSampler(images, num_replicas=1, rank=0), images.samples)
loader = DataLoader(images, batch_size=64, sampler=sampler, num_workers=2)
for epoch in range(2):
    sampler.set_epoch(epoch)
    print(f"epoch {epoch}: {sum(len(labels) for _, labels in loader)} images")
